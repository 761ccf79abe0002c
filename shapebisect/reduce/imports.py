"""A failure in an import statement needs no search: the statement is its own repro."""

import ast
import contextlib
import copy
from pathlib import PurePosixPath

from shapebisect.model.capture import Capture
from shapebisect.model.outcome import Program
from shapebisect.reduce.trials import Trials

Import = ast.Import | ast.ImportFrom


def failed_import(capture: Capture) -> Import | None:
    """The statement that the user's innermost frame was running, if it is an import."""
    if capture.failure.kind != "exception" or not capture.failure.stack:
        return None
    place = capture.failure.stack[0]
    # A cell with magics does not parse as a whole.
    for source, line in ((capture.sources.get(place.source_key, ""), place.line), (place.text, 1)):
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, Import) and node.lineno <= line <= (node.end_lineno or line):
                    return node
    return None


def reduce_import(capture: Capture, trials: Trials) -> Program | None:
    statement = failed_import(capture)
    if statement is None:
        return None
    own = {part.removesuffix(".py") for key in capture.sources for part in PurePosixPath(key).parts}
    for before in ("", "import torch\n"):  # an extension may find torch's libraries only once they are loaded
        for alias in statement.names:
            module = alias.name if isinstance(statement, ast.Import) else statement.module or ""
            if module.partition(".")[0] in own:
                continue
            alone = copy.copy(statement)
            alone.names = [ast.alias(alias.name)]
            program = Program(f"{before}{ast.unparse(alone)}\n")
            if capture.failure.matches(trials.run(program)):
                return program
    return None
