"""The script's own check of its loss or accuracy fails, and there are suspicions that explain it."""

import ast
import re

from shapebisect.facts.source import SourceIndex, span_of
from shapebisect.failures.exception import Raised
from shapebisect.model.capture import Capture
from shapebisect.model.reasons import Inherent
from shapebisect.model.suspicion import Suspicion

_SCORE = re.compile(r"loss|acc|err|mse|mae|score|correct|metric|perplex|ppl|reward|f1|auc|r2", re.I)
_ORDERS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


class FailedOwnCheck(Raised):
    @staticmethod
    def claims(capture: Capture) -> bool:
        return any(it.changes_results for it in capture.suspicions) and _checks_a_score(capture)

    def own_explanation(self) -> list[Suspicion]:
        return [it for it in self.capture.suspicions if it.changes_results]

    def why_no_repro(self) -> Inherent:
        code = self.capture.suspicions[0].line.code
        return Inherent(f"the check judges the whole training; --fail-on {code} reduces a cause of it")


def _checks_a_score(capture: Capture) -> bool:
    """It ends on an `assert`, or under an `if`, that holds a loss or an accuracy against a bound."""
    if not capture.failure.stack or not capture.failure.step:
        return False
    place = capture.failure.stack[0]
    for node in ast.walk(SourceIndex(capture.sources).tree(place.source_key)):
        if isinstance(node, ast.Assert):
            ending: ast.stmt = node
        elif isinstance(node, ast.If) and _ends_the_program(node.body[-1]):
            ending = node.body[-1]
        else:
            continue
        if span_of(ending).line <= place.line <= span_of(ending).end_line and _is_a_bound(node.test):
            return bool(_SCORE.search(ast.unparse(node.test)))
    return False


def _ends_the_program(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Raise) or "exit(" in ast.unparse(statement)


def _is_a_bound(test: ast.expr) -> bool:
    is_about_shapes = re.search(r"\.(shape|size|n?dim|numel)\b", ast.unparse(test))
    return not is_about_shapes and any(isinstance(node, _ORDERS) for node in ast.walk(test))
