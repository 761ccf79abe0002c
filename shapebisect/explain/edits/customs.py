"""The usual cures for the commonest conflicts, each for just the shapes that call for it."""

import ast
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from shapebisect.explain.conflict.replay import tensors_in
from shapebisect.explain.edits.arguments import appended
from shapebisect.explain.edits.functions import renamed
from shapebisect.explain.edits.site import Change, Site
from shapebisect.facts.source import last_name, span_of
from shapebisect.model.argument import Ref
from shapebisect.model.value import Shape, is_inexact

_SIZED_BY_THE_DATA = {
    "one_hot": "num_classes",
    "pad_packed_sequence": "total_length",
    "bincount": "minlength",
}
"""Without this keyword, the size of the result changes from batch to batch."""
_ROUND_TRIPS = {
    3: (r"(Batch|Instance)Norm1d|GroupNorm|LayerNorm|Conv1d", ".transpose(1, 2)", ".transpose(1, 2)"),
    4: (r"LayerNorm", ".permute(0, 2, 3, 1)", ".permute(0, 3, 1, 2)"),
}


def joined_otherwise(site: Site) -> Iterator[Change]:
    """Numbers are stacked. Batches, of which the last may be short, are concatenated."""
    call = site.node
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute) or call in site.facts:
        return
    shapes = site.conflict.shapes
    if call.func.attr in ("cat", "concat") and set(shapes) == {()}:
        yield replace(renamed(site, call.func, "stack"), is_customary=True)
    elif call.func.attr == "stack" and _are_batches(shapes):
        yield replace(renamed(site, call.func, "cat"), is_customary=True)


def _are_batches(shapes: Sequence[Shape]) -> bool:
    if len(shapes) < 3 or len(set(shapes[:-1])) > 1:
        return False
    return shapes[-1][1:] == shapes[0][1:] and shapes[-1][:1] < shapes[0][:1]


def batch_axis_kept(site: Site) -> Iterator[Change]:
    """A bare `squeeze()` also takes away a batch of one."""
    call = site.node
    if not isinstance(call, ast.Call) or last_name(call) != "squeeze" or call.args or call.keywords:
        return
    tensor = site.tensor_of(call.func.value) if isinstance(call.func, ast.Attribute) else None
    if tensor is None or tensor.shape[:1] != (1,):
        return
    ones = tuple(axis for axis, size in enumerate(tensor.shape) if axis and size == 1)
    if ones:
        axes = str(ones[0] if len(ones) == 1 else ones)
        yield replace(site.spliced(f"`squeeze({axes})`", appended(site, call, axes)), is_customary=True)


def spread_over_a_map(site: Site) -> Iterator[Change]:
    """A number for each sample or channel needs an axis of size 1 for each axis that follows."""
    tensor = site.tensor
    if tensor is None or len(tensor.shape) not in (1, 2) or tensor.shape not in site.conflict.shapes:
        return
    rank = len(tensor.shape)
    for shape in site.conflict.shapes:
        if len(shape) == 4 and tensor.shape == (shape[0], shape[-1]):  # a mask of the keys, for attention
            yield replace(site.followed_by("[:, None, None, :]"), is_customary=True)
        for start in range(len(shape) - rank - 1):
            if shape[start : start + rank] == tensor.shape and is_inexact(tensor.dtype):
                index = [":"] * rank + ["None"] * (len(shape) - start - rank)
                yield replace(site.followed_by(f"[{', '.join(index)}]"), is_customary=True)


def expanded_to_the_batch(site: Site) -> Iterator[Change]:
    """For a token or a memory that all rows share. `cat` and attention do not broadcast it."""
    tensor, shapes = site.tensor, site.conflict.shapes
    if tensor is None or tensor.shape not in shapes or tensor.shape[:1] != (1,) or len(tensor.shape) < 3:
        return
    if not isinstance(site.node, ast.Name | ast.Attribute) or site.parent is None:
        return
    rows = {shape[0] for shape in shapes if len(shape) == len(tensor.shape)} - {1}
    named = site.names_for(rows)
    alike = [it for it in ast.iter_child_nodes(site.parent) if ast.dump(it) == ast.dump(site.node)]
    for text in sorted(named, key=lambda it: not it.endswith((".size(0)", ".shape[0]")))[:1]:
        suffix = f".expand({text}{', -1' * (len(tensor.shape) - 1)})"
        splices = tuple((it, site.atom + suffix) for it in alike)
        yield Change(f"`{suffix}`", splices, splices, adds_a_step=True, is_customary=len(shapes) > 1)


def last_state_taken(site: Site) -> Iterator[Change]:
    """A recurrent layer gives a state for each step and for each layer, and a classifier wants the last."""
    node, graph = site.node, site.around.resolver.graph
    is_squeezed = isinstance(node, ast.Call) and last_name(node) == "squeeze" and site.is_librarys_call
    subject = getattr(node.func, "value", node) if isinstance(node, ast.Call) and is_squeezed else node
    if not isinstance(subject, ast.Name) or site.tensor is None or len(site.tensor.shape) != 3:
        return
    if subject is node and isinstance(site.parent, ast.Attribute | ast.Subscript):
        return
    value = site.around.resolver.follow(subject, site.cell.scope).value
    layer = graph.makers.get(value.id) if isinstance(value, Ref) else None
    build = graph.build_of(layer) if layer else None
    if layer is None or build is None or graph.short_title(build) not in ("RNN", "LSTM", "GRU"):
        return
    by_steps = Ref(layer.outputs[0]) == value
    if by_steps or not build.keyword("bidirectional"):
        index = "[:, -1]" if by_steps and build.keyword("batch_first") else "[-1]"
        yield site.become(subject.id + index, f"`{subject.id}{index}`", adds_a_step=True, is_customary=True)


def first_token_taken(site: Site) -> Iterator[Change]:
    """A BERT gives a state for each token, and a classifier wants that of the first."""
    if last_name(site.node) == "last_hidden_state" and site.tensor is not None:
        yield replace(site.followed_by("[:, 0]"), is_customary=True)


def unflattened_to_a_map(site: Site) -> Iterator[Change]:
    """A decoder's first convolution takes the rows of a `Linear`, or of noise, as square maps."""
    tensor, channels = site.tensor, site.conflict.channels
    if tensor is None or not channels or site.conflict.shapes != (tensor.shape,) or len(tensor.shape) != 2:
        return
    side = math.isqrt(tensor.shape[1] // channels)
    if channels * side * side == tensor.shape[1]:
        suffix = "[:, :, None, None]" if side == 1 else f".view(-1, {channels}, {side}, {side})"
        yield replace(site.followed_by(suffix), is_customary=True)


def summed_over_the_actions(site: Site) -> Iterator[Change]:
    """A `Normal` gives a log-probability for each number of a sample."""
    tensor = site.tensor
    if (
        last_name(site.node) == "log_prob"
        and tensor is not None
        and tensor.shape[:-1] in site.conflict.shapes
    ):
        yield replace(site.followed_by(".sum(-1)"), is_customary=True)


def classes_of_one_hot_rows(site: Site) -> Iterator[Change]:
    tensor = site.tensor
    if not site.conflict.is_of_classes or tensor is None or is_inexact(tensor.dtype):
        return
    if len(tensor.shape) == 2 and set(site.conflict.shapes) == {tensor.shape}:
        yield site.followed_by(".argmax(1)")


def size_made_constant(site: Site) -> Iterator[Change]:
    call = site.node
    keyword = _SIZED_BY_THE_DATA.get(last_name(call))
    if not isinstance(call, ast.Call) or keyword is None or any(it.arg == keyword for it in call.keywords):
        return
    sizes = {size for it in tensors_in(site.facts.get(call)) for size in it.shape}
    wanted = {new for size in sizes for new in site.conflict.targets(size)}
    for size in sorted(wanted):
        text = f"{keyword}={next(iter(site.names_for([size])), size)}"
        yield replace(site.spliced(f"`{text}`", appended(site, call, text)), is_customary=True)


def axes_moved_and_back(site: Site) -> Iterator[Change]:
    """For a layer that wants the channels on another axis than the layers around it."""
    call = site.node
    if not isinstance(call, ast.Call) or len(call.args) != 1 or call in site.facts:
        return
    layer = site.around.modules(call, site.cell.scope).get(site.index.text_of(call.func))
    tensor = site.tensor_of(call.args[0])
    if layer is None or tensor is None or len(tensor.shape) not in _ROUND_TRIPS:
        return
    kinds, there, back = _ROUND_TRIPS[len(tensor.shape)]
    if re.fullmatch(kinds, layer.kind):
        given = (span_of(call.args[0]), site.atom_of(call.args[0]) + there)
        text = site.index.text_with(call, [given]) + back
        yield site.become(text, f"`{there}` before it and `{back}` after", adds_a_step=True)
