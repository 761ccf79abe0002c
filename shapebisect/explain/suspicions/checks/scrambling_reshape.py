import ast
import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from shapebisect.explain.suspicions import edits
from shapebisect.explain.suspicions.check import Sighting, check
from shapebisect.explain.suspicions.demonstrations import alone, asserting
from shapebisect.explain.suspicions.run import Run, named
from shapebisect.facts.source import last_name, own_nodes
from shapebisect.model.edit import Edit
from shapebisect.model.editing import passed_through
from shapebisect.model.graph import Graph, Op
from shapebisect.model.suspicion import Cure, Demonstration
from shapebisect.model.value import Shape

RESHAPES = ("view", "reshape")
RECURRENT = ("lstm", "gru", "rnn")
WITHOUT_ORDER = ("randn", "rand", "zeros", "ones", "empty", "normal")


@check("scrambling-reshape")
def scrambling_reshape(run: Run) -> Iterator[Sighting]:
    """A `view` or `reshape` puts an axis elsewhere. Only a permute can: this one mixes up the numbers.

    Example:
        embed, conv = nn.Embedding(20, 16), nn.Conv1d(16, 4, 3)
        words = embed(torch.randint(20, (2, 8)))
        batch, length, width = words.shape
        conv(words.reshape(batch, width, length)).mean().backward()

    Silent on:
        project = nn.Linear(5, 32)
        tokens = project(torch.randn(4, 8, 5))
        heads = tokens.view(4, 8, 4, 8).transpose(1, 2)
        grouped = heads.reshape(4, 8, -1).reshape(16, 16, 4).reshape(64, 16).reshape(16, -1)
        grouped.mean().backward()
    """
    for op in run.ops_named(*RESHAPES):
        tensor, result = run.operands(op)[0], run.result(op)
        if op.id not in run.before_a_loss or result is None or result.dtype != tensor.dtype:
            continue
        before, after = tensor.shape or (), result.shape or ()
        moved = _moved_axis(before, after)
        if moved is None or not _is_certain(run, op, before, after, moved[1]):
            continue
        old, new = moved
        says = (
            f"this makes {after} of {named(tensor, 'a tensor')}, {before}. A reshape moves no numbers,"
            f" so axis {new} now has the size of axis {old}, {before[old]}, but not its contents."
            " That takes a permute"
        )
        yield Sighting(
            op, says, partial(_demonstrate, run, op, old, new), _edit(run, op, before, after, moved)
        )


def _boundaries(shape: Shape) -> list[int]:
    """How many elements of the axes before it there are at each boundary between axes."""
    return list(itertools.accumulate(shape, operator.mul, initial=1))


def _tangles(before: Shape, after: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The runs of axes, before and after, that are neither one axis split nor several merged."""
    shared = sorted(set(_boundaries(before)) & set(_boundaries(after)))
    for low, high in itertools.pairwise(shared):
        old, new = (
            [axis for axis, size in enumerate(shape) if size > 1 and low <= math.prod(shape[:axis]) < high]
            for shape in (before, after)
        )
        if len(old) > 1 and len(new) > 1:
            yield old, new


def _moved_axis(before: Shape, after: Shape) -> tuple[int, int] | None:
    for old, new in _tangles(before, after):
        for source, target in itertools.product(old, new):
            if before[source] == after[target]:
                return source, target
    return None


def _is_certain(run: Run, op: Op, before: Shape, after: Shape, new: int) -> bool:
    """Two sizes may be equal by chance, and the reshape a split followed by a merge."""
    maker = run.maker_past(run.operands(op)[0], ("contiguous",))
    if _is_part_of_a_shift(run, op, maker) or run.name(maker) in WITHOUT_ORDER or run.node(op) is None:
        return False
    boundaries = sorted({*_boundaries(before), *_boundaries(after)})
    if any(larger % smaller for smaller, larger in itertools.pairwise(boundaries)):
        return True
    if new == 0:
        return run.name(maker) in RECURRENT and before[1] == after[0]
    sizes = _size_nodes(run, op, after)
    is_spelled_out = bool(sizes) and not any(isinstance(size, ast.BinOp | ast.UnaryOp) for size in sizes)
    if sorted(before) == sorted(after):
        return is_spelled_out and len(after) > 2
    return bool(sizes) and _was_read_from_a_shape(run, sizes[new])


def _is_part_of_a_shift(run: Run, op: Op, maker: Op | None) -> bool:
    """Relative attention shifts its scores by reshaping them, cutting off a row, and reshaping them back."""
    cuts = [it for it in run.users(op) if run.name(it) == "indexing"]
    if run.name(maker) in ("cat", "pad") and cuts:
        return True
    if maker and run.name(maker) == "indexing":
        return run.name(run.maker_past(run.operands(maker)[0], ())) in RESHAPES
    return any(run.name(user) in (*RESHAPES, "viewas") for cut in cuts for user in run.users(cut))


def _size_nodes(run: Run, op: Op, after: Shape) -> list[ast.expr]:
    sizes = edits.argument_nodes(run, op)[1:]
    if len(sizes) == 1 and isinstance(sizes[0], ast.Tuple | ast.List):
        sizes = sizes[0].elts
    is_whole = len(sizes) == len(after) and not any(isinstance(size, ast.Starred) for size in sizes)
    return sizes if is_whole else []


def _is_shape(node: ast.expr) -> bool:
    return last_name(node.value if isinstance(node, ast.Subscript) else node) in ("shape", "size")


def _was_read_from_a_shape(run: Run, size: ast.expr) -> bool:
    if not isinstance(size, ast.Name):
        return _is_shape(size)
    return any(
        isinstance(node, ast.Assign)
        and _is_shape(node.value)
        and size.id in map(last_name, ast.walk(node.targets[0]))
        for node in own_nodes(run.sources.function_of(size))
    )


def _with_axis_moved(shape: Shape, source: int, target: int) -> list[int]:
    order = [axis for axis in range(len(shape)) if axis != source]
    order.insert(target, source)
    return order


def _permute(order: list[int]) -> str:
    swapped = [axis for place, axis in enumerate(order) if axis != place]
    if len(swapped) == 2:
        return f".transpose({min(swapped)}, {max(swapped)})"
    return f".permute({', '.join(map(str, order))})"


def _edit(run: Run, op: Op, before: Shape, after: Shape, moved: tuple[int, int]) -> Edit | None:
    """A permute before the reshape or after it, such that the reshape only splits or merges."""
    arguments, meaning = edits.argument_nodes(run, op), "the axis moves with its contents"
    if not arguments:
        return None
    tensor = edits.as_operand(run, arguments[0])
    given = ", ".join(map(run.sources.text_of, arguments[1:]))
    for source, target in itertools.product((moved[0], *range(len(before))), range(len(before))):
        order = _with_axis_moved(before, source, target)
        permuted = tuple(before[axis] for axis in order)
        if permuted == after:
            return edits.replaced(run, run.node(op), f"{tensor}{_permute(order)}.contiguous()", meaning)
        if not any(_tangles(permuted, after)) and math.prod(permuted[: order.index(moved[0])]) == math.prod(
            after[: moved[1]]
        ):
            return edits.replaced(run, run.node(op), f"{tensor}{_permute(order)}.reshape({given})", meaning)
    sizes = _size_nodes(run, op, after)
    for target in range(len(sizes)):
        order = _with_axis_moved(after, moved[1], target)
        if not any(_tangles(before, tuple(after[axis] for axis in order))):
            reordered = ", ".join(run.sources.text_of(sizes[axis]) for axis in order)
            back = _permute([order.index(axis) for axis in range(len(order))])
            return edits.replaced(run, run.node(op), f"{tensor}.reshape({reordered}){back}", meaning)
    return None


def _demonstrate(run: Run, op: Op, old: int, new: int) -> Demonstration:
    tensor, result = run.operands(op)[0].id, op.outputs[0]

    def moved_first(graph: Graph) -> Graph:
        reshape = graph.by_id[op.id]
        sizes = reshape.args[1:]
        first = (sizes[new], *sizes[:new], *sizes[new + 1 :])
        graph = graph.with_op(replace(reshape, name="reshape", args=(reshape.args[0], *first)))
        graph = passed_through(graph, tensor, reshape, "movedim", old, 0)
        return passed_through(graph, result, graph.by_id[graph.raiser], "movedim", 0, new)

    graph = alone(run, [op], op)
    sizes = graph.values[result].shape or ()
    spelled_out = replace(
        op, form="method", name=run.name(op), callee=None, args=(op.args[0], *sizes), kwargs=()
    )
    fact = f"torch.allclose({{0}}.select({new}, 0).sum(), {{1}}.select({old}, 0).sum())"
    graph = asserting(graph.with_op(replace(spelled_out, regions=(), scope=0)), fact, result, tensor)
    return Demonstration(graph, Cure(moved_first, "when the axis is moved, and only the others are reshaped"))
