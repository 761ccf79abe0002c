"""Makes one program of a project, and gets it to fail as the project did while it is confined."""

import re
import sys
from collections.abc import Iterator, Mapping
from itertools import takewhile

import libcst as cst

from shapebisect.failures import Kind
from shapebisect.model.failure import Failure
from shapebisect.model.outcome import Outcome
from shapebisect.reduce.source.data import with_data
from shapebisect.reduce.source.draft import FOR_EFFECT, Draft
from shapebisect.reduce.source.problem import stack_of
from shapebisect.reduce.source.project import NoStart, SourceProject
from shapebisect.reduce.trials import Trials
from shapebisect.syntax.link import Linked, Origin
from shapebisect.syntax.scopes import Scopes
from shapebisect.syntax.tree import Node, code, dotted, is_import, line, replace, small, tag_of, walk

_REFUSED = re.compile(
    r"(?i)permission denied|not permitted|cannot be opened|unable to open|read-?only|Errno 13"
)
_MOST_REFUSALS, _MOST_SEEDS = 20, 8
_SEEDED = [
    (r"\btorch\b", "import torch", "torch.manual_seed"),
    (r"\bnp\.random\b", "import numpy as np", "np.random.seed"),
    (r"(?m)^import random$", "import random", "random.seed"),
]


def failing_start(
    project: SourceProject, linked: Linked, kind: Kind, trials: Trials
) -> tuple[Draft, Outcome] | NoStart:
    module = _with_imports_pinned(linked.module)
    for seed in range(_MOST_SEEDS):
        for draft in _settings(project, module, seed):
            for start, outcome in _without_writes(draft, trials):
                if _same(start, outcome, kind, linked):
                    return start, outcome
            # With the first seed, a copy that passes may only lack the files that the failure needs.
            if outcome.status in ("signal", "timeout") or (seed and outcome.status == "passed"):
                break
        if not seed:
            ran_to_its_end = outcome.status == "passed" and start is draft
        # A program that does not seed itself may fail only with some seeds.
        if outcome.status != "passed" or "seed" in module.code:
            break
    return NoStart(ran_to_its_end)


def _settings(project: SourceProject, module: cst.Module, seed: int) -> Iterator[Draft]:
    """In an empty folder; beside copies of the files that it names; in the user's folder, read-only."""
    alone = _with_prelude(project, module, seed, in_place=False)
    yield alone
    if carried := with_data(alone, [project.cwd, (project.cwd / project.entry).parent]):
        yield carried
    yield _with_prelude(project, module, seed, in_place=True)


def _with_imports_pinned(module: cst.Module) -> cst.Module:
    """Mark the packages that are imported to patch torch or register ops.

    The warm interpreter keeps what it has imported, so no candidate would miss one.
    """
    scopes, changes = Scopes(module), {}
    for statement in module.body:
        action = small(statement)
        if isinstance(action, cst.Import) and len(action.names) == 1 and not action.names[0].asname:
            package = dotted(action.names[0].name).partition(".")[0]
            idle = not scopes.variables[module, package].reads or "torch.ops." in module.code
            if idle and package not in (*sys.stdlib_module_names, "torch", "numpy"):
                changes[statement] = line(action, FOR_EFFECT)
    return replace(module, changes)


def _with_prelude(project: SourceProject, module: cst.Module, seed: int, in_place: bool) -> Draft:
    source, imports, steps = module.code, [], []
    for sign, statement, function in _SEEDED:
        if re.search(sign, source):
            imports.append(statement)
            steps.append(f"{function}({seed})")
    if project.argv:
        imports.append("import sys")
        steps.append(f"sys.argv[1:] = {list(project.argv)!r}")
    if in_place:
        imports.append("import os")
        steps.append(f"os.chdir({str(project.cwd)!r})")
    future = [one for one in module.body if code(one).startswith("from __future__ ")]
    rest = [one for one in module.body if one not in future and code(one).strip() not in imports]
    leading = list(takewhile(is_import, rest))
    prelude = [*map(cst.parse_statement, imports), *leading, *map(cst.parse_statement, steps)]
    return Draft(cst.Module([*future, *prelude, *rest[len(leading) :]]))


def _without_writes(draft: Draft, trials: Trials) -> Iterator[tuple[Draft, Outcome]]:
    """The draft, then again without each statement that confinement refuses, or that needed such a one."""
    for dropped in range(_MOST_REFUSALS):
        outcome = trials.run(draft.program)
        yield draft, outcome
        orphaned = dropped and outcome.error in ("NameError", "UnboundLocalError", "AttributeError")
        tags = stack_of(draft, outcome)[-1:]
        refused = [one for one in draft.statements if tag_of(one) and tag_of(one) in tags]
        smaller = draft.edited(dict.fromkeys(refused))
        if not refused or smaller is None or not (orphaned or _REFUSED.search(outcome.message)):
            return
        draft = smaller


def _same(draft: Draft, outcome: Outcome, kind: Kind, linked: Linked) -> bool:
    failure, stack = kind.failure, stack_of(draft, outcome)
    if not kind.matches(outcome) or not stack or stack[-1] not in linked.origins:
        return False
    # A loop that spins is caught on any of its lines.
    loop = spinning_loop(draft, stack[-1]) if kind.longest_wait else None
    if loop:
        stack += tuple(map(tag_of, walk(loop)))
    return not failure.stack or _on_stack(failure, stack, linked.origins)


def spinning_loop(draft: Draft, site: str) -> Node | None:
    here = [one for one in draft.statements if tag_of(one) == site]
    around = (node for one in here for node in (one, *draft.scopes.ancestors(one)))
    return next((node for node in around if isinstance(node, cst.While)), None)


def _on_stack(failure: Failure, stack: tuple[str, ...], origins: Mapping[str, Origin]) -> bool:
    place = failure.stack[0]
    return any(
        (origin.place.cell == place.cell if place.cell else origin.place.file == place.file)
        and origin.place.line <= place.line <= origin.last_line
        for origin in (origins[tag] for tag in stack if tag in origins)
    )
