"""A failure in an import statement needs no search: the statement is its own repro."""

import ast
import copy
from pathlib import PurePosixPath

from shapebisect.facts.imports import failed_import
from shapebisect.model.capture import Capture
from shapebisect.model.outcome import Program
from shapebisect.reduce.trials import Trials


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
