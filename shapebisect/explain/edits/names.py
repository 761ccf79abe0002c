"""Another variable or layer in the place of the one that is named."""

import ast
from collections.abc import Iterator

from shapebisect.explain.edits.site import Change, Site


def other_tensor(site: Site) -> Iterator[Change]:
    if not isinstance(site.node, ast.Name | ast.Attribute) or not site.is_read or site.node not in site.facts:
        return
    is_called = getattr(site.parent, "func", None) is site.node
    if not is_called and not isinstance(site.facts[site.node], int | float):
        others = site.around.tensors(site.node, site.cell.scope)
        # A loss of a tensor against itself always runs.
        beside = {ast.unparse(it) for it in ast.iter_child_nodes(site.parent or site.node)}
        yield from (site.become(text) for text in others if text not in beside)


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
            yield site.spliced(f"`{text}` in place of `{called}`", (call.func, text))
