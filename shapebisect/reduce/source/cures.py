"""The changes to a program that may cure it: a call skipped, a keyword dropped, or a `with` left.

A call is known by its statement's tag and its name, which survive the edits around it.
"""

from collections.abc import Iterator
from functools import partial

import libcst as cst

from shapebisect.reduce.cures import Change
from shapebisect.reduce.source.draft import Draft, is_constant
from shapebisect.syntax.tree import assigned, block, callee, dotted, find, operands, tag_of


def changes_to(draft: Draft) -> Iterator[Change[Draft]]:
    for call in reversed(find(draft.module, cst.Call)):
        tag = tag_of(draft.scopes.statement(call))
        if not tag or not callee(call) or is_constant(call):
            continue
        if _skipped(tag, callee(call), draft):
            yield Change(partial(_skipped, tag, callee(call)))
        for key in (dotted(argument.keyword) for argument in call.args):
            if key and key != "backend":  # the default is the slowest
                yield Change(partial(without_keyword, tag, callee(call), key))


def regions_left(draft: Draft) -> Iterator[Change[Draft]]:
    for region in find(draft.module, cst.With):
        if (tag := tag_of(region)) and not any(item.asname for item in region.items):
            yield Change(partial(_left, tag))


def _left(tag: str, draft: Draft) -> Draft | None:
    regions = [it for it in find(draft.module, cst.With) if tag_of(it) == tag]
    return draft.edited({regions[0]: [*block(regions[0])]}) if regions else None


def calls_named(tag: str, name: str, draft: Draft) -> list[cst.Call]:
    named = [call for call in find(draft.module, cst.Call) if callee(call) == name]
    return [call for call in named if tag_of(draft.scopes.statement(call)) == tag]


def _skipped(tag: str, name: str, draft: Draft) -> Draft | None:
    """With the first value that the call is given in place of what it returns."""
    scopes = draft.scopes
    for call in calls_named(tag, name, draft):
        statement = scopes.statement(call)
        given = [argument.value for argument in call.args if not argument.keyword] or operands(call)
        variables = [part for part in given if not scopes.is_static(part) and not is_constant(part)]
        if statement in draft.running or not variables:
            return None
        target, value = assigned(statement) or (None, None)
        if value is call and isinstance(target, cst.Tuple):
            return draft.edited({target: target.elements[0].value, call: variables[0]})
        outer = scopes.parent[call]
        return draft.edited({outer if isinstance(outer, cst.Subscript) else call: variables[0]})
    return None


def without_keyword(tag: str, name: str, key: str, draft: Draft) -> Draft | None:
    found = [it for call in calls_named(tag, name, draft) for it in call.args if dotted(it.keyword) == key]
    return draft.edited(dict.fromkeys(found)) if found else None
