"""The checks on a result. Each returns what is wrong, or an empty string."""

import ast
import json
import re
import signal
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from corpus.case import Case
from corpus.process import Run
from corpus.source import Size, bare, first_python_block, size_of
from corpus.workspace import Workspace

_WORK = (".backward(", "assert")
_SILENCERS = ("try:", "suppress(", "retain_graph", "equal_nan")


def fails_as(case: Case, run: Run) -> bool:
    if run.timed_out:
        return False
    if case.kind == "signal":
        return run.code == -signal.Signals[case.error]
    if case.kind == "hang":
        return "Timeout (" in run.err  # faulthandler's heading
    raised = re.search(rf"(?m)^(\w+\.)*{case.error}\b", run.err)
    return run.code == 1 and raised is not None and bool(re.search(case.match, run.err[raised.start() :]))


class Result:
    """The folder that the tool wrote for a case."""

    def __init__(self, workspace: Workspace) -> None:
        self.case, self.workspace = workspace.case, workspace
        self.alone = cache(workspace.alone)

    def read(self, name: str) -> str:
        return (self.workspace.out / name).read_text(encoding="utf-8")

    @cached_property
    def report(self) -> Any:
        return json.loads(self.read("report.json"))

    def flaw_as_repro(self, source: str) -> str:
        case, code = self.case, bare(source)
        if not fails_as(case, self.alone(source)):
            return f"does not fail the same way ({self.alone(source).ending})"
        if not re.search(case.culprit, code):
            return "the op at fault is not in it"
        if any(isinstance(node, ast.Raise) for node in ast.walk(ast.parse(code))):
            return "it raises the error by hand"
        if case.kind == "nan" and re.search(r"""\.nan\b|(['"])nan\1""", code):
            return "it is handed a NaN, and makes none"
        if case.cure and self.alone(re.sub(case.cure[0], case.cure[1], source)).code:
            return f"{case.cure[1]} does not cure it"
        return ""


def repro(result: Result) -> str:
    return result.flaw_as_repro(result.read("repro.py"))


def small(result: Result) -> str:
    best = size_of(result.case.best)
    limit = Size(
        calls=best.calls + max(best.calls // 2, 2),
        characters=best.characters * 2 + 150,
        largest_number=max(best.largest_number * 5 // 4, 4),
    )
    measures = zip(Size._fields, size_of(result.read("repro.py")), limit, strict=True)
    return ", ".join(f"{name} {got}, at most {most}" for name, got, most in measures if got > most)


def private(result: Result) -> str:
    paths = (str(result.workspace.scratch), f"{Path.home()}/")
    files = ("repro.py", "issue.md")
    return ", ".join(f"{name} holds {path}" for name in files for path in paths if path in result.read(name))


def line(result: Result) -> str:
    named = [
        f"cell {row['cell']}:{row['line']}" if row.get("cell") else f"{row['file']}:{row['line']}"
        for row in result.report["lines"]
    ]
    if len(named) > 5:
        return f"names {len(named)} lines, at most 5"
    if any(place in named[:3] for place in (result.case.cause, *result.case.also)):
        return ""
    return f"wanted {result.case.cause}, got {', '.join(named) or 'none'}"


def blame(result: Result) -> str:
    case, verdict = result.case, result.report["blame"]
    return "" if verdict in (case.blame, *case.blame_also) else f"wanted {case.blame}, got {verdict}"


def passing(result: Result) -> str:
    if result.case.phase == "python":  # no tensor to vary
        return ""
    source = result.read("passing.py")
    if result.alone(source).code:
        return result.alone(source).ending
    before, after = bare(result.read("repro.py")), bare(source)
    lost_calls = size_of(before).calls - size_of(after).calls
    if lost_calls > 1 or any(after.count(word) < before.count(word) for word in _WORK):
        return "it passes by doing less"
    return ", ".join(f"it adds {word}" for word in _SILENCERS if after.count(word) > before.count(word))


def tells(result: Result) -> str:
    said = "\n".join([*result.report["findings"], *(row["why"] for row in result.report["lines"])])
    return ", ".join(f"nothing matches {fact}" for fact in result.case.tells if not re.search(fact, said))


def issue(result: Result) -> str:
    block = first_python_block(result.read("issue.md"))
    return "it has no python block" if block is None else result.flaw_as_repro(block)


CHECKS: dict[str, Callable[[Result], str]] = {
    check.__name__: check for check in (repro, small, private, line, blame, passing, tells, issue)
}
