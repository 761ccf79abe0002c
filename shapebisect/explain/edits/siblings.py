"""A step that the tensors beside this one take, as `q` and `v` do beside `k`."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.edits.site import Change, Site
from shapebisect.facts.source import last_name, own_nodes, span_of

_RESHAPES = ("view", "reshape", "transpose", "permute", "squeeze", "unsqueeze", "flatten", "unflatten")
FURTHEST_LINE, SMALLEST_WIDTH, MOST_REPEATS = 12, 8, 2


def as_beside(site: Site) -> Iterator[Change]:
    if site.tensor is None:
        return
    known = {*site.around.names(site.node, site.cell.scope), "len"}
    for call, method in _reshapes_near(site):
        suffix = "." + site.index.text_of(call)[len(site.index.text_of(method)) - len(method.attr) :]
        needs = {it.id for given in call.args for it in ast.walk(given) if isinstance(it, ast.Name)}
        if needs <= known:
            yield from _on_a_line_of_its_own(site, call, method, suffix)
            if needs or site.index.parent[call] is site.parent:
                yield site.become(site.atom + suffix, f"`{suffix}`", adds_a_step=True, is_borrowed=True)
    for name in site.shapes_in_sight:
        yield site.followed_by(f".view({name})")


def _reshapes_near(site: Site) -> Iterator[tuple[ast.Call, ast.Attribute]]:
    line = span_of(site.node).line
    for call in own_nodes(site.index.function_of(site.node)):
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute) or call is site.node:
            continue
        is_method = call.func.attr in _RESHAPES and last_name(call.func.value) != "torch"
        if is_method and abs(call.lineno - line) <= FURTHEST_LINE:
            yield call, call.func


def _on_a_line_of_its_own(site: Site, call: ast.Call, method: ast.Attribute, suffix: str) -> Iterator[Change]:
    """Under a line such as `q = q.transpose(1, 2)`, for a variable that is read further down."""
    use, beside = site.node, site.index.parent[call]
    if not isinstance(use, ast.Name) or not isinstance(beside, ast.Assign):
        return
    other = site.index.text_of(beside.targets[0])
    if other == use.id or site.index.text_of(method.value) != other:
        return
    setter, end = site.around.setter_of(use), span_of(beside).end
    in_sight = site.index.parent[beside] in site.index.ancestors(use) and span_of(use) > end
    if setter is None or not in_sight or span_of(setter) > end:
        return
    text = use.id + suffix
    indent = site.index.line_of(beside)[: beside.col_offset]
    splice = (site.index.end_of_line(beside), f"\n{indent}{use.id} = {text}")
    rewrites = tuple((it, text) for it in site.around.uses_of(setter) if span_of(it) > end)
    yield Change(
        f"`{use.id} = {text}`", (splice,), rewrites, adds_a_step=True, is_borrowed=True, fills_a_gap=True
    )


def on_its_twin_too(site: Site, change: Change) -> Iterator[Change]:
    """A line that was copied for another variable has the same slip: the `v` under a `k`."""
    node, statement = site.node, site.index.statement_of(site.node)
    is_scaled = change.adds_a_step and site.number is not None
    if not (site.around.is_axis(node) or is_scaled) or change.rewrites != change.splices:
        return
    holder = site.index.parent.get(statement)
    blocks = (getattr(holder, field, []) for field in ("body", "orelse"))
    block = next((it for it in blocks if isinstance(it, list) and statement in it), [])
    if len(change.splices) > 1 or not block:
        return
    at, own = block.index(statement), list(ast.walk(statement))
    twins = [list(ast.walk(it)) for it in block[at + 1 : at + 3]]
    alike = [nodes[own.index(node)] for nodes in twins if list(map(type, nodes)) == list(map(type, own))]
    more = [(it, change.splices[0][1]) for it in alike if site.index.text_of(it) == site.text]
    if more:
        both = (*change.rewrites, *more)
        yield replace(change, does=f"{change.does} here and below", splices=both, rewrites=both)


def wherever_it_is_written(site: Site, change: Change) -> Iterator[Change]:
    """A size that is spelled out twice, as in a `view` and in the `Linear` that follows it."""
    if not change.is_fitted or change.is_inferred or site.number is None or change.rewrites != change.splices:
        return
    whole = site.node
    while isinstance(site.index.parent.get(whole), ast.BinOp):
        whole = site.index.parent[whole]
    size, key = site.facts.get(whole), site.index.key_of(whole)
    if (
        type(size) is not int
        or size < SMALLEST_WIDTH
        or any(isinstance(it, ast.Name) for it in ast.walk(whole))
    ):
        return
    others = [it for it, fact in site.facts.items() if fact == size and it is not whole]
    alike = [it for it in others if site.index.key_of(it) == key and ast.dump(it) == ast.dump(whole)]
    if 0 < len(alike) <= MOST_REPEATS:
        text = site.index.text_with(whole, change.splices)
        everywhere = tuple((it, text) for it in (whole, *alike))
        does = f"`{text}` wherever `{site.index.text_of(whole)}` stands"
        is_derived = any(last_name(site.index.parent.get(it, it)) in _RESHAPES for it in (whole, *alike))
        yield replace(
            change,
            does=does,
            splices=everywhere,
            rewrites=everywhere,
            is_borrowed=is_derived,
            is_repeated=True,
        )
