"""An import statement fails, and is its own repro."""

import ast
import copy
from collections.abc import Iterator
from pathlib import PurePosixPath

from shapebisect.facts.imports import failed_import
from shapebisect.failures.exception import Raised
from shapebisect.model.capture import Capture
from shapebisect.model.outcome import Program


class FailedImport(Raised):
    @staticmethod
    def claims(capture: Capture) -> bool:
        return failed_import(capture) is not None

    def ready_repros(self) -> Iterator[Program]:
        statement = failed_import(self.capture)
        assert statement is not None
        own = {part.removesuffix(".py") for key in self.capture.sources for part in PurePosixPath(key).parts}
        # An extension may find torch's libraries only once they are loaded.
        for before in ("", "import torch\n"):
            for alias in statement.names:
                module = alias.name if isinstance(statement, ast.Import) else statement.module or ""
                if module.partition(".")[0] not in own:
                    alone = copy.copy(statement)
                    alone.names = [ast.alias(alias.name)]
                    yield Program(f"{before}{ast.unparse(alone)}\n")
