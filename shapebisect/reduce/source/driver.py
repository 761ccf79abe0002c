"""The order of the passes: largest steps first, so that a slow script is soon a fast one."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import cast

import libcst as cst

from shapebisect.failures import Kind
from shapebisect.model.failure import Place
from shapebisect.model.report import Variant
from shapebisect.reduce.cures import keeping_cures
from shapebisect.reduce.problem import Problem
from shapebisect.reduce.source import cures, expressions, finish, inline, layers, numbers, statements
from shapebisect.reduce.source.backend import lighten_backend
from shapebisect.reduce.source.controls import Control, hold_controls
from shapebisect.reduce.source.draft import Draft
from shapebisect.reduce.source.problem import SameFailure, SourceProblem, guard_of, stack_of
from shapebisect.reduce.source.project import NoStart, SourceProject, SourceResult
from shapebisect.reduce.source.slicing import slice_to_failure
from shapebisect.reduce.source.start import failing_start, spinning_loop
from shapebisect.reduce.source.trimming import LARGE, MOST_LINES, count_lines, trimmed
from shapebisect.reduce.trials import Trials
from shapebisect.syntax.link import Linked, cells_of, link
from shapebisect.syntax.tree import callee, code, dotted, find, small, tag_of, walk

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
_ABSOLUTE = re.compile(r"(?:~|[A-Za-z]:)?[/\\](?!dev/)\w")
_COMPARES_VALUES = re.compile(
    r"close\b|\bequal\b|_equal\b|gradcheck|isnan|isfinite|isinf|abs\(|\.item\(\)|\bfloat\("
)


def reduce_source(
    project: SourceProject, kind: Kind, trials: Trials, on_best: Callable[[SourceResult], None]
) -> SourceResult | NoStart:
    if count_lines(project.sources) > LARGE:
        smaller = replace(project, sources=trimmed(project.sources))
        if count_lines(smaller.sources) > MOST_LINES:
            return NoStart(too_many_lines=MOST_LINES)
        result = _reduce_project(smaller, kind, trials, on_best)
        # A definition may be found by a name that only a config file holds.
        if (
            isinstance(result, SourceResult)
            or smaller == project
            or count_lines(project.sources) > MOST_LINES
        ):
            return result
    return _reduce_project(project, kind, trials, on_best)


def _reduce_project(
    project: SourceProject, kind: Kind, trials: Trials, on_best: Callable[[SourceResult], None]
) -> SourceResult | NoStart:
    trials.budget.check()
    entry = project.cells or cells_of(project.sources, project.entry)
    if not all(key in project.sources for key in entry):
        return NoStart()

    def publish(best: Draft) -> None:
        # Whoever runs it does so unconfined, so edited code that can reach their files is not handed out.
        if _is_standalone(best, project):
            on_best(_result(best, project, linked))

    try:
        linked = link(project.sources, entry, project.cwd.as_posix())
        trials.budget.check()
        start = failing_start(project, linked, kind, trials)
        if isinstance(start, NoStart):
            return start
        draft, outcome = start
        site = stack_of(draft, outcome)[-1]
        spin = spinning_loop(draft, site) if kind.longest_wait else None
        sites = {site}
        if spin:
            sites.update(filter(None, map(tag_of, walk(spin))))
        problem = SourceProblem(draft, SameFailure(kind, sites), trials, publish)
        problem.prefer(draft)
        finish.carry_data(problem, project.cwd)
        # Nearly any edit keeps a loop endless or two results apart, and what came of that would show nothing.
        controls: list[Control] = []
        checks_values = kind.about_values or _checks_values(problem)
        if spin or _lacks_a_tag(problem):
            _repeat(problem, _KEEP_MEANING)
        elif checks_values:
            controls = _reduce_comparison(problem)
        else:
            _reduce(problem)
        finish.carry_data(problem, project.cwd)
        finish.drop_files(problem)
        finish.drop_seeds(problem)
        finish.restore_names(problem, draft.scopes.names())
        finish.arrange(problem)
        control = _shown(controls, problem.best, linked)
        kept_whole = checks_values and not spin and not controls
        return replace(_result(problem.best, project, linked), control=control, kept_whole=kept_whole)
    except RecursionError:  # An expression of many hundred terms.
        return NoStart()


def _reduce_comparison(problem: SourceProblem) -> list[Control]:
    lighten_backend(problem)
    statements.drop_what_never_ran(problem)
    controls = hold_controls(problem)
    if controls:
        numbers.shrink_large_model(problem)
        _reduce_finely(problem)
    else:
        _repeat(problem, _KEEP_MEANING)
    return controls


def _shown(controls: list[Control], draft: Draft, linked: Linked) -> tuple[Variant, Place] | None:
    for control in controls:
        changed = control.made_to(draft)
        if changed is not None and control.tag in linked.origins:
            return Variant(changed.program, control.condition), linked.origins[control.tag].place
    return None


def _reduce(problem: SourceProblem) -> None:
    lighten_backend(problem)
    slice_to_failure(problem)
    statements.drop_what_never_ran(problem)
    numbers.shrink_large_model(problem)
    if problem.same.kind.longest_wait:
        _reduce_finely(problem)
        return

    def reduce() -> None:
        _repeat(problem, _COARSE)
        keeping_cures(problem, cures.changes_to(problem.best), lambda: _reduce_finely(problem))

    # A `with` goes in the first rounds, when there are still too many calls to try each as a cure.
    keeping_cures(problem, cures.regions_left(problem.best), reduce)
    problem.release()  # a cure may lie in the class that goes, and these passes keep the meaning anyway
    _repeat(problem, [layers.keep_only_the_layer, inline.inline_aliases])


def _reduce_finely(problem: SourceProblem) -> None:
    while True:
        _repeat(problem, _COARSE)
        before = problem.best
        slice_to_failure(problem)
        for reduce in _FINE:
            reduce(problem)
        if problem.best is before:
            if not problem.forget():
                return
            _repeat(problem, _COARSE)
            if problem.best is before:
                return


def _repeat(problem: SourceProblem, passes: Sequence[Pass]) -> None:
    problem.run(cast(Sequence[Callable[[Problem[Draft]], None]], passes))


def _checks_values(problem: SourceProblem) -> bool:
    """Whether the failure is the user's own check of computed values, rather than of shapes or settings."""
    failure = problem.same.kind.failure
    is_in_a_test = bool(failure.test and failure.stack and failure.stack[0].file == failure.test.file)
    for statement in problem.failing():
        action = small(statement)
        guard = guard_of(problem.best, statement) if isinstance(action, cst.Raise) else None
        asserts = (isinstance(action, cst.Assert) and failure.error == "AssertionError") or any(
            callee(call).startswith(("assert", "gradcheck", "gradgradcheck"))
            for call in find(statement, cst.Call)
        )
        check = guard.test if isinstance(guard, cst.If) else statement if asserts else None
        # Nearly any made-up tensor would fail what a test asks of a result, such as its shape.
        if check is not None and (is_in_a_test or _COMPARES_VALUES.search(code(check))):
            return True
    return False


def _lacks_a_tag(problem: SourceProblem) -> bool:
    """Whether the program sets the missing attribute from outside. Any new object would lack it too."""
    failure = problem.same.kind.failure
    stored = (it for it in problem.best.scopes.stored if isinstance(it, cst.Attribute))
    tags = (it.attr.value for it in stored if dotted(it.value) != "self")
    return failure.error == "AttributeError" and any(f"'{it}'" in failure.message for it in tags)


def _is_standalone(draft: Draft, project: SourceProject) -> bool:
    folders = [folder.as_posix() for folder in (project.cwd, Path.home()) if folder.name]
    texts = [node.raw_value for node in find(draft.module, cst.SimpleString)]
    texts += [node.value for node in find(draft.module, cst.FormattedStringText)]
    return not any(
        any(folder in text for folder in folders)
        or (_ABSOLUTE.match(text) and os.path.exists(os.path.expanduser(text)))
        for text in texts
    )


def _result(draft: Draft, project: SourceProject, linked: Linked) -> SourceResult:
    original = _text_of(linked.module)
    places = {
        number: linked.origins[tag].place
        for number, tag in sorted(draft.tags.items())
        if tag in linked.origins
    }
    strings = [node.raw_value for node in find(draft.module, cst.SimpleString)]
    literals = [code(call) for call in find(draft.module, cst.Call) if callee(call) in ("tensor", "array")]
    return SourceResult(
        draft.program,
        places,
        standalone=_is_standalone(draft, project),
        holds_user_data=bool(draft.files) or any(text not in original for text in strings + literals),
    )


@lru_cache(maxsize=1)
def _text_of(module: cst.Module) -> str:
    return module.code
