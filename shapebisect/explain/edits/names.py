"""Another variable or layer in the place of the one that is named."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.edits.site import Change, Site
from shapebisect.facts.origins.bindings import parameters_of
from shapebisect.facts.source import last_name

_MAKES_A_TENSOR = re.compile("zeros|ones|empty|full|rand|clone")


def other_tensor(site: Site) -> Iterator[Change]:
    if not isinstance(site.node, ast.Name | ast.Attribute) or not site.is_read or site.node not in site.facts:
        return
    is_called = getattr(site.parent, "func", None) is site.node
    is_number = isinstance(site.facts[site.node], int | float)
    if not is_called and (not is_number or isinstance(site.parent, ast.Return)):
        others = site.around.tensors(site.node, site.cell.scope)
        # A loss of a tensor against itself always runs.
        beside = {ast.unparse(it) for it in ast.iter_child_nodes(site.parent or site.node)}
        yield from (
            site.become(text)
            for text in others
            if text not in beside and not _repeats_a_neighbour(site, text)
        )


def _repeats_a_neighbour(site: Site, text: str) -> bool:
    """`q = split(k)` beside `k_heads = split(k)`: nobody computes one tensor twice, under two names."""
    statement = site.index.statement_of(site.node)
    block = getattr(site.index.parent.get(statement), "body", ())
    if not isinstance(statement, ast.Assign) or statement not in block or statement.value is site.node:
        return False
    if site.node not in ast.walk(statement.value) or _MAKES_A_TENSOR.search(last_name(statement.value)):
        return False
    at, target = block.index(statement), ast.unparse(statement.targets[0])
    edited = site.index.text_with(statement.value, [(site.node, text)])
    return any(
        isinstance(it, ast.Assign)
        and site.index.text_of(it.value) == edited
        and ast.unparse(it.targets[0]) not in (target, text)
        for it in block[max(at - 2, 0) : at + 3]
    )


def namesake(site: Site) -> Iterator[Change]:
    """`width`, for what `self.width = ...` or `width=...` is given."""
    parent = site.parent
    if not isinstance(site.node, ast.Name) or not site.is_read:
        return
    name = last_name(parent.targets[0]) if isinstance(parent, ast.Assign) else getattr(parent, "arg", None)
    if name != site.node.id and name in parameters_of(site.index.function_of(site.node)):
        yield site.become(str(name))


def other_layer(site: Site) -> Iterator[Change]:
    call = site.node
    if not isinstance(call, ast.Call):
        return
    modules = site.around.modules(call, site.cell.scope)
    called = site.index.text_of(call.func)
    if called not in modules:
        return
    for text, module in modules.items():
        if text != called and (module.kind == modules[called].kind or not site.around.reads(text, call)):
            change = site.spliced(f"`{text}` in place of `{called}`", (call.func, text))
            yield replace(change, is_fitted=module.kind != modules[called].kind)
