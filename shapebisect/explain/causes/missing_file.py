import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.model.report import Blame


@cause("missing-file")
def missing_file(case: Case) -> Iterator[Diagnosis]:
    """A file that your code names is not there.

    Example:
        torch.load("checkpoints/best.pt")

    Silent on:
        import subprocess
        subprocess.run(["no-such" + "-compiler"])
    """
    path = case.symptoms.absent_file
    if case.failure.error != "FileNotFoundError" or not path:
        return
    named = [it for it in case.code.find(ast.Constant, path) if it.node.value == path]
    if named:
        yield Diagnosis(
            named[0].place,
            f"names {path!r}, which is not there",
            Blame("user", "a file that your code names is not there"),
        )
