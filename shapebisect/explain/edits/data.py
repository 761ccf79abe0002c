"""A number or dtype in the code that makes the data, before it is a tensor."""

import ast
from collections.abc import Iterator
from functools import lru_cache

from shapebisect.explain.edits.casts import CLASSES, METHODS, wanted_dtypes
from shapebisect.explain.edits.site import Change, Site
from shapebisect.facts.origins.written import sources_of
from shapebisect.facts.source import last_name
from shapebisect.model.argument import Ref
from shapebisect.model.graph import Graph

_FROM_DATA = ("from_numpy", "tensor", "as_tensor", "Tensor", *CLASSES.values())
_ALIASES = {"long": "int64", "double": "float64", "half": "float16", "int": "int32", "float": "float32"}


@lru_cache(maxsize=1)
def _written(site: Site) -> list[ast.AST]:
    """The nodes of all that a tensor of data may have been made from, the nearest first."""
    resolver, term = site.around.resolver, site.cell.term
    starts: list[ast.AST | None] = []
    if isinstance(site.node, ast.Call) and last_name(site.node) in _FROM_DATA:
        starts = [site.node]
    elif isinstance(term.value, Ref) and _has_no_history(resolver.graph, term.value) and len(term.nodes) == 1:
        value = resolver.graph.values[term.value.id]
        item = resolver.index.returned_at(value.batch.item) if value.batch and value.batch.item else None
        item = _entry_of(item, site.node)
        starts = [] if value.requires_grad or value.path else [item, site.node]
    sources = (it for start in starts if start and site.tensor for it in sources_of(start, resolver.bindings))
    return [node for source in dict.fromkeys(sources) for node in ast.walk(source)]


def _has_no_history(graph: Graph, tensor: Ref) -> bool:
    """A batch has none either if all that was recorded of it is its collation."""
    maker = graph.makers.get(tensor.id)
    is_batch = graph.values[tensor.id].batch is not None
    return maker is None or (is_batch and graph.makers.keys().isdisjoint(maker.inputs))


def _entry_of(item: ast.AST | None, use: ast.AST) -> ast.AST | None:
    """Of an item that is a dict: the value that `batch["label"]` stands for."""
    if isinstance(item, ast.Dict) and isinstance(use, ast.Subscript):
        entries = {ast.dump(key): value for key, value in zip(item.keys, item.values, strict=True) if key}
        return entries.get(ast.dump(use.slice), item)
    return item


def _inferred(site: Site, node: ast.AST, text: str, suffix: str) -> Change:
    does = f"`{text}` in place of `{site.index.text_of(node)}`"
    rewrites = [(site.node, site.atom + suffix)]
    if node in site.facts:  # the recorded ops read it too
        rewrites.append((node, text))
    is_its_own_keyword = any(it.value is node for it in getattr(site.node, "keywords", ()))
    return Change(
        does, ((node, text),), tuple(rewrites), is_fitted=text.isdecimal(), is_inferred=not is_its_own_keyword
    )


def _integers(site: Site) -> Iterator[tuple[ast.AST, int]]:
    for node in _written(site):
        if isinstance(node, ast.Constant) and type(node.value) is int and not _is_replayed(site, node):
            yield node, node.value


def _is_replayed(site: Site, node: ast.AST) -> bool:
    """Whether a replay of this very tensor reads it."""
    return node in site.facts and node in site.cell.term.nodes


def other_size(site: Site) -> Iterator[Change]:
    if site.tensor is None or site.conflict.aspect == "range":  # any tensor of zeros would be in range
        return
    shape = site.tensor.shape
    for node, number in dict([*_integers(site), *_settings(site)]).items():
        # A window of tokens is one longer than the context.
        axes = [at for at, size in enumerate(shape) if size == number or 1 < number == size - 1]
        if not axes or _is_an_element(site, node):
            continue
        is_named = not isinstance(site.index.parent.get(node), ast.Tuple | ast.Call)
        moved = axes if is_named else axes[-1:]
        near = {number + 1, number - 1, number * 2, number // 2} if number > 1 else {3}
        for new in sorted({*site.conflict.targets(number), *near}):
            resized = tuple(size + new - number if at in moved else size for at, size in enumerate(shape))
            yield _inferred(site, node, str(new), f".new_zeros({resized})")


def _is_an_element(site: Site, node: ast.AST) -> bool:
    """Of an array that is written out. It may equal a size, and is none."""
    if not isinstance(site.index.parent.get(node), ast.List | ast.Tuple):
        return False
    holder = next(it for it in site.index.ancestors(node) if not isinstance(it, ast.List | ast.Tuple))
    return last_name(holder) in ("array", "asarray", "tensor", "as_tensor")


def _settings(site: Site) -> Iterator[tuple[ast.AST, int]]:
    """Those of an option or a config file that the data's code names, and that equal one of its sizes."""
    names = [getattr(it, "attr", None) or getattr(it, "value", None) for it in _written(site)]
    sizes = {
        size - less for size in (site.tensor.shape if site.tensor else ()) for less in (0, 1) if size > 2
    }
    for name in dict.fromkeys(it for it in names if isinstance(it, str) and it.isidentifier()):
        for size in sorted(sizes):
            term = site.around.resolver.settings.written(name, size)
            literals = [it for it in (term.nodes if term else ()) if isinstance(it, ast.Constant)]
            yield from ((it, size) for it in literals if it.value == size and not _is_replayed(site, it))


def lower_bound(site: Site) -> Iterator[Change]:
    """For indices that are drawn, or counted, up to a number that the table does not reach."""
    rows, highest = site.conflict.table_size, site.conflict.highest_index
    if rows is None or highest is None:
        return
    for node, number in _integers(site):
        call = site.index.parent[node]
        draws = last_name(call) in ("randint", "integers", "randrange", "choice", "arange", "range")
        is_modulus = isinstance(call, ast.BinOp) and isinstance(call.op, ast.Mod)
        if (draws or is_modulus) and number >= highest:
            includes_it = isinstance(call, ast.Call) and site.index.text_of(call.func) == "random.randint"
            yield _inferred(site, node, str(rows - includes_it), ".clamp(0, 0)")


def other_dtype(site: Site) -> Iterator[Change]:
    """The nearest name of the dtype that the tensor has."""
    if site.tensor is None:
        return
    named = (
        it for it in _written(site) if _dtype_named(site, it) == site.tensor.dtype and it not in site.facts
    )
    node = next(named, None)
    if node is None or last_name(site.index.parent[site.index.parent[node]]) in ("randint", "integers"):
        return
    for dtype in wanted_dtypes(site):
        if isinstance(node, ast.Attribute):
            name = CLASSES.get(dtype, dtype) if node.attr.endswith("Tensor") else dtype
            text = f"{site.index.text_of(node.value)}.{name}".replace("torch.int64", "torch.long")
        else:
            text = f'"{dtype}"'
        yield _inferred(site, node, text, f".{METHODS[dtype]}()")


def _dtype_named(site: Site, node: ast.AST) -> str:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    if not isinstance(node, ast.Attribute) or last_name(node.value) not in ("np", "numpy", "torch"):
        return ""
    classes = {"Tensor": "float32", **{name: dtype for dtype, name in CLASSES.items()}}
    return classes.get(node.attr) or _ALIASES.get(node.attr, node.attr)
