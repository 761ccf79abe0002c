"""The order of the passes: largest steps first, so that a slow script is soon a fast one."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import libcst as cst

from shapebisect.model.failure import Failure
from shapebisect.model.outcome import Program
from shapebisect.reduce.source import expressions, finish, inline, numbers, statements
from shapebisect.reduce.source.draft import Draft
from shapebisect.reduce.source.problem import SameFailure, SourceProblem, guard_of, stack_of
from shapebisect.reduce.source.project import SourceProject, SourceResult
from shapebisect.reduce.source.start import failing_start
from shapebisect.reduce.source.straighten import straighten
from shapebisect.reduce.trials import Trials
from shapebisect.render.syntax.link import Linked, cells_of, link
from shapebisect.render.syntax.tree import Node, callee, code, find, small, tag_of, walk

Pass = Callable[[SourceProblem], None]

_KEEP_MEANING: list[Pass] = [
    statements.drop_what_never_ran,
    inline.unwrap_classes,
    inline.inline_functions,
    inline.inline_aliases,
]
_COARSE: list[Pass] = [
    statements.drop_what_never_ran,
    expressions.fold_scalars,
    statements.drop_statements,
    statements.unwrap_blocks,
    expressions.simplify_expressions,
    inline.unwrap_classes,
    inline.inline_functions,
    inline.inline_aliases,
]
_FINE: list[Pass] = [
    numbers.shrink_numbers_together,
    expressions.drop_arguments,
    numbers.shrink_numbers_apart,
]
_COMPARES_VALUES = re.compile(r"close\b|\bequal\b|_equal\b|gradcheck|isnan|isfinite|isinf|abs\(")


def reduce_source(
    project: SourceProject, failure: Failure, trials: Trials, on_best: Callable[[Program], None]
) -> SourceResult | None:
    """None if the project, made into one confined program, does not fail in the same way."""
    entry = project.cells or cells_of(project.sources, project.entry)
    if not all(key in project.sources for key in entry):
        return None
    linked = link(project.sources, entry, project.cwd.as_posix())
    timeout = trials.timeout
    try:
        start = failing_start(project, linked, failure, trials)
        if start is None:
            return None
        draft, outcome = start
        site = stack_of(draft, outcome)[-1]
        spin = _spinning_loop(draft, site) if failure.kind == "hang" else None
        same = SameFailure(failure, {site, *filter(None, map(tag_of, walk(spin) if spin else ()))}, trials)
        problem = SourceProblem(draft, same, trials, lambda best: on_best(best.program))
        problem.adopt(draft, outcome)
        # Nearly any edit keeps a loop endless or two results apart, and what came of that would show nothing.
        if spin or failure.kind in ("mismatch", "nan") or _checks_values(problem):
            _repeat(problem, _KEEP_MEANING)
        else:
            _reduce(problem)
        finish.carry_data(problem, project.cwd)
        finish.drop_seeds(problem)
        finish.restore_names(problem, draft.scopes.names())
        finish.arrange(problem)
        return _result(problem.best, project, linked)
    finally:
        trials.timeout = timeout


def _reduce(problem: SourceProblem) -> None:
    straighten(problem)
    while True:
        _repeat(problem, _COARSE)
        before = problem.best
        for reduce in _FINE:
            reduce(problem)
        if problem.best is before:
            if not problem.forget():
                return
            _repeat(problem, _COARSE)
            if problem.best is before:
                return


def _repeat(problem: SourceProblem, passes: Sequence[Pass]) -> None:
    problem.run([lambda _, reduce=reduce: reduce(problem) for reduce in passes])  # type: ignore[misc]


def _spinning_loop(draft: Draft, site: str) -> Node | None:
    here = [one for one in draft.statements if tag_of(one) == site]
    around = (node for one in here for node in (one, *draft.scopes.ancestors(one)))
    return next((node for node in around if isinstance(node, cst.While)), None)


def _checks_values(problem: SourceProblem) -> bool:
    """Whether the failure is the user's own check of computed values, rather than of shapes or settings."""
    for statement in problem.failing():
        action = small(statement)
        guard = guard_of(problem.best, statement) if isinstance(action, cst.Raise) else None
        asserts = isinstance(action, cst.Assert) or any(
            callee(call).startswith(("assert", "gradcheck", "gradgradcheck"))
            for call in find(statement, cst.Call)
        )
        check = guard.test if isinstance(guard, cst.If) else statement if asserts else None
        if check is not None and _COMPARES_VALUES.search(code(check)):
            return True
    return False


def _result(draft: Draft, project: SourceProject, linked: Linked) -> SourceResult:
    source, original = draft.program.source, linked.module.code
    places = {
        number: linked.origins[tag].place
        for number, tag in sorted(draft.tags.items())
        if tag in linked.origins
    }
    folders = [str(folder) for folder in (project.cwd, Path.home()) if folder.name]
    strings = [node.raw_value for node in find(draft.module, cst.SimpleString)]
    literals = [code(call) for call in find(draft.module, cst.Call) if callee(call) in ("tensor", "array")]
    return SourceResult(
        draft.program,
        places,
        standalone=not any(folder in string for folder in folders for string in strings)
        and "os.chdir(" not in source,
        holds_user_data=bool(draft.files) or any(text not in original for text in strings + literals),
    )
