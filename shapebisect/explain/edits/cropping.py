"""A sequence, or a table that was made for the longest one, cut to fit the other."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.edits.site import Change, Site
from shapebisect.facts.source import last_name, own_nodes, span_of
from shapebisect.model.value import Shape, is_inexact

NEARBY_LINES = 3
_A_LIMIT = re.compile(r"(?i)max_?(len|seq|pos)|block|context|n_ctx|n_positions")


def table_cut_to_the_sequence(site: Site) -> Iterator[Change]:
    """Positions, or a causal mask, for as many tokens as there may ever be."""
    tensor, shapes = site.tensor, site.conflict.shapes
    if tensor is None or not isinstance(site.node, ast.Attribute) or tensor.shape not in shapes:
        return
    owner = next((it for it in site.index.ancestors(site.node) if isinstance(it, ast.ClassDef)), None)
    if owner is None or not _A_LIMIT.search(site.index.text_of(owner)):
        return
    for other in (it for it in shapes if len(it) >= len(tensor.shape)):
        if cuts := _cuts(site, tensor.shape, other[len(other) - len(tensor.shape) :]):
            yield replace(site.followed_by(f"[{', '.join(cuts)}]"), is_customary=True)


def _cuts(site: Site, table: Shape, wanted: Shape) -> list[str]:
    """Empty unless it is just one size that is too long, by more than a class token."""
    differing = {(has, needs) for has, needs in zip(table, wanted, strict=True) if has not in (needs, 1)}
    if len(differing) != 1:
        return []
    ((has, needs),) = differing
    names = site.names_for([needs])
    if has < needs + 2 or not names:
        return []
    cuts = [f":{names[0]}" if size == has != want else ":" for size, want in zip(table, wanted, strict=True)]
    while cuts[-1] == ":":
        cuts.pop()
    return cuts


def context_cropped(site: Site) -> Iterator[Change]:
    """Generation adds a token at a time, until there are more than the model has positions."""
    node, tensor, rows = site.node, site.tensor, site.conflict.table_size
    if not isinstance(node, ast.Name) or tensor is None or rows is None or tensor.shape[1:] != (rows + 1,):
        return
    loop = next((it for it in site.index.ancestors(node) if isinstance(it, ast.For | ast.While)), None)
    assignments = [it for it in ast.walk(loop) if isinstance(it, ast.Assign)] if loop else []
    if not any(last_name(it.targets[0]) == node.id and last_name(it.value) == "cat" for it in assignments):
        return
    if last_name(site.parent or node) == "cat" or isinstance(site.parent, ast.List | ast.Tuple):
        return
    limit = next((it for it in site.names_for([rows]) if _A_LIMIT.search(it)), str(rows))
    yield replace(site.followed_by(f"[:, -{limit}:]"), is_customary=True)


def shifted_like_the_other(site: Site) -> Iterator[Change]:
    """A language model's scores lose their last position, and its labels their first."""
    tensor = site.tensor
    if tensor is None or not site.conflict.is_of_classes or not isinstance(site.node, ast.Name):
        return
    line = span_of(site.node).line
    slices = (it for it in own_nodes(site.index.function_of(site.node)) if isinstance(it, ast.Slice))
    nearby = {site.index.text_of(it) for it in slices if abs(span_of(it).line - line) <= NEARBY_LINES}
    if nearby & {":-1", "1:"} == {":-1"} and len(tensor.shape) == 2 and not is_inexact(tensor.dtype):
        yield site.become(f"{site.text}[:, 1:]", "`[:, 1:]`", adds_a_step=True, is_borrowed=True)
    if nearby & {":-1", "1:"} == {"1:"} and len(tensor.shape) == 3 and is_inexact(tensor.dtype):
        yield site.become(f"{site.text}[:, :-1]", "`[:, :-1]`", adds_a_step=True, is_borrowed=True)
