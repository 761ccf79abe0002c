"""Lets a failing comparison be reduced, by finding a setting without which its two sides agree.

Nearly any edit keeps two results apart. But while the program still passes with that one setting changed, the
setting is what keeps them apart. Each such change leaves all of the work in place.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import libcst as cst

from shapebisect.reduce.source.cures import calls_named, without_keyword
from shapebisect.reduce.source.draft import Draft
from shapebisect.reduce.source.problem import SourceProblem
from shapebisect.syntax.tree import Node, block, callee, code, dotted, fill, find, is_import, small, tag_of

MOST_TRIED, MOST_HELD = 24, 2
_WRAPPERS = ("torch.compile", "torch.jit.script", "torch.jit.trace")
_NO_SETTINGS = ("rtol", "atol", "backend", "requires_grad", "lr", "shuffle")


@dataclass(frozen=True)
class Control:
    made_to: Callable[[Draft], Draft | None]
    """None if what it changes is gone."""
    tag: str
    condition: str
    """Completes "Passes ..."."""


def hold_controls(problem: SourceProblem) -> list[Control]:
    """The controls that pass. From now on, a draft is adopted only if they pass on it too."""

    def passes(control: Control, draft: Draft) -> bool:
        changed = control.made_to(draft)
        return changed is not None and problem.trials.run(changed.program).status == "passed"

    def is_controlled(draft: Draft) -> bool:
        is_rounding = problem.same.kind.has_faded(problem.trials.run(draft.program))
        return not is_rounding and all(passes(control, draft) for control in held)

    tried = islice(_controls(problem.best), MOST_TRIED)
    held = list(islice((control for control in tried if passes(control, problem.best)), MOST_HELD))
    if held:
        problem.require(is_controlled, lambda draft: all(control.made_to(draft) for control in held))
    return held


def _controls(draft: Draft) -> Iterator[Control]:
    """Likeliest first."""
    tagged = [(call, tag_of(draft.scopes.statement(call))) for call in find(draft.module, cst.Call)]
    calls = [(call, tag) for call, tag in reversed(tagged) if tag and callee(call)]
    for wrapper in _WRAPPERS:
        for use in _uses(wrapper, draft)[:1]:
            yield Control(
                partial(_unwrapped, wrapper), tag_of(draft.scopes.statement(use)), f"without `{wrapper}`"
            )
    for name in _forward_mode(draft)[:1]:
        yield Control(_in_reverse_mode, tag_of(draft.scopes.statement(name)), "with `jacrev` for `jacfwd`")
    for call, tag in calls:
        if _hands_over_state(draft, call):
            condition = f"when `{code(call.func)}` is given a deep copy"
            yield Control(partial(_given_a_copy, tag, callee(call)), tag, condition)
    settings = [(call, tag, it) for call, tag in calls for it in call.args if it.keyword]
    settings = [setting for setting in settings if dotted(setting[2].keyword) not in _NO_SETTINGS]
    for call, tag, argument in settings:
        if dotted(argument.value) in ("True", "False"):
            key, flipped = dotted(argument.keyword), str(dotted(argument.value) == "False")
            yield Control(
                partial(_with_flag, tag, callee(call), key, flipped), tag, f"with `{key}={flipped}`"
            )
    for region in find(draft.module, cst.With):
        yield Control(
            partial(_outside, tag_of(region)), tag_of(region), f"without `{code(region.items[0].item)}`"
        )
    for call, tag, argument in settings:
        if dotted(argument.value) not in ("True", "False"):
            key = dotted(argument.keyword)
            yield Control(partial(without_keyword, tag, callee(call), key), tag, f"without `{key}=`")


def _uses(wrapper: str, draft: Draft) -> list[cst.Attribute]:
    return [node for node in find(draft.module, cst.Attribute) if dotted(node) == wrapper]


def _unwrapped(wrapper: str, draft: Draft) -> Draft | None:
    changes: dict[Node, Node | None] = {}
    for use in _uses(wrapper, draft):
        outer = draft.scopes.parent[use]
        if isinstance(outer, cst.Decorator):
            changes[outer] = None
        elif isinstance(draft.scopes.parent[outer], cst.Decorator):
            changes[draft.scopes.parent[outer]] = None
        elif isinstance(outer, cst.Call) and outer.args:
            changes[outer] = outer.args[0].value
    return draft.edited(changes) if changes else None


def _forward_mode(draft: Draft) -> list[Node]:
    named = [it for it in draft.scopes.parent if dotted(it).rpartition(".")[2] == "jacfwd"]
    return [it for it in named if draft.scopes.is_static(it) and not is_import(draft.scopes.statement(it))]


def _in_reverse_mode(draft: Draft) -> Draft | None:
    changes = {use: cst.parse_expression("torch.func.jacrev") for use in _forward_mode(draft)}
    changed = draft.edited(changes) if changes else None
    return changed and changed.with_imports(*changes.values())


def _hands_over_state(draft: Draft, call: cst.Call) -> bool:
    """Whether a method is called for its effect on what another method returned, which it may then share."""
    action = small(draft.scopes.statement(call))
    is_effect = (
        isinstance(action, cst.Expr) and action.value is call and not draft.scopes.is_static(call.func)
    )
    return (
        is_effect and len(call.args) == 1 and isinstance(call.func, cst.Attribute) and "state" in code(call)
    )


def _given_a_copy(tag: str, name: str, draft: Draft) -> Draft | None:
    given = [call.args[0].value for call in calls_named(tag, name, draft) if call.args]
    copies = {value: fill("copy.deepcopy({})", value) for value in given}
    copied = draft.edited(copies) if copies else None
    return copied and copied.with_imports(*copies.values())


def _with_flag(tag: str, name: str, key: str, flag: str, draft: Draft) -> Draft | None:
    found = [it for call in calls_named(tag, name, draft) for it in call.args if dotted(it.keyword) == key]
    return draft.edited({argument.value: cst.Name(flag) for argument in found}) if found else None


def _outside(tag: str, draft: Draft) -> Draft | None:
    regions = [region for region in find(draft.module, cst.With) if tag_of(region) == tag]
    return draft.edited({region: block(region) for region in regions}) if regions else None
