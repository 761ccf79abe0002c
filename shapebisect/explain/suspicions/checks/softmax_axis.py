import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from shapebisect.explain.suspicions import edits
from shapebisect.explain.suspicions.check import Sighting, check
from shapebisect.explain.suspicions.demonstrations import alone, asserting
from shapebisect.explain.suspicions.run import REARRANGING, Run
from shapebisect.model.edit import Edit
from shapebisect.model.graph import Graph, Op
from shapebisect.model.suspicion import Cure, Demonstration

SOFTMAXES = ("softmax", "logsoftmax")
CLASS_AXES = {"nllloss": 1, "ctcloss": 2}
BETWEEN = {"log", "+", "clamp", "dropout", "to", "float", "contiguous"}
"""What may stand between a softmax and its use, and leaves the axes in place."""


@check("softmax-axis")
def softmax_axis(run: Run) -> Iterator[Sighting]:
    """A softmax runs over the batch, or over an axis of size 1, where it always gives 1.

    Example:
        model = nn.Linear(5, 3)
        x, y = torch.randn(8, 5), torch.randint(3, (8,))
        F.nll_loss(F.log_softmax(model(x), dim=0), y).backward()

    Silent on:
        score, head = nn.Linear(5, 1), nn.Linear(5, 3)
        states = torch.randn(7, 8, 5)  # time, batch, features
        pooled = (score(states).softmax(0) * states).sum(0)
        first = pooled.unsqueeze(1)
        attended = (first @ first.mT).softmax(-1) @ first
        F.cross_entropy(head(attended.squeeze(1)), torch.randint(3, (8,))).backward()
    """
    yield from _over_one_number(run)
    yield from _over_the_batch(run)


def _axis(run: Run, softmax: Op) -> int | None:
    axis, rank = run.setting(softmax, "dim"), len(run.operands(softmax)[0].shape or ())
    return axis % rank if isinstance(axis, int) and rank > 1 else None


def _over_one_number(run: Run) -> Iterator[Sighting]:
    """Only where a layer gives one output. A sequence, say, may well have length 1."""
    for softmax in run.ops_named(*SOFTMAXES):
        scores, axis = run.operands(softmax)[0], _axis(run, softmax)
        shape = scores.shape or ()
        if axis is None or shape[axis] != 1 or softmax.id not in run.before_a_loss:
            continue
        layer = run.maker_past(scores, ("tanh", "relu", "leakyrelu", "dropout", "maskedfill", "/"))
        is_its_width = run.name(layer) == "linear" and axis == len(shape) - 1
        if layer is None or not (is_its_width or (run.name(layer).startswith("conv") and axis == 1)):
            continue
        says = (
            f"{run.called(softmax)} runs over axis {axis} of {shape}, which has size 1."
            f" Its result is the same for any input, so {run.called(layer)} learns nothing."
        )
        # Attention scores, (batch, items, 1), are meant to compete along the items.
        if len(shape) == 3 and shape[1] > 1 and is_its_width:
            yield _sighting(run, softmax, f"{says} Axis 1 holds the scores that could compete", 1)
        else:
            graph = partial(_demonstrate_constant, run, softmax, axis)
            yield Sighting(softmax, f"{says} One output wants a sigmoid", graph, at=run.written_at(softmax))


def _over_the_batch(run: Run) -> Iterator[Sighting]:
    for user in run.ops_named(*CLASS_AXES, "@", "matmul", "bmm"):
        given = run.operands(user)[0]
        softmax = run.maker_past(
            given, {*BETWEEN, *REARRANGING, "indexing"} if run.is_loss(user) else BETWEEN
        )
        if softmax is None or run.name(softmax) not in SOFTMAXES or _axis(run, softmax) != 0:
            continue
        shape, given_shape = run.operands(softmax)[0].shape or (), given.shape or ()
        if run.is_loss(user) and len(given_shape) > CLASS_AXES[run.name(user)]:
            classes = given_shape[CLASS_AXES[run.name(user)]]
            is_moved = run.maker_past(given, BETWEEN) is not softmax
            if classes not in shape[1:] or (is_moved and classes == shape[0]):
                continue
            wanted = shape.index(classes, 1) if is_moved else CLASS_AXES[run.name(user)]
        elif not run.is_loss(user) and len(shape) > 2 and user.id in run.before_a_loss:
            wanted = len(shape) - 1
        else:
            continue
        says = (
            f"{run.called(softmax)} runs over axis 0 of {shape}, so the samples of a batch compete."
            f" {run.called(user)} at {user.place} wants axis {wanted} to add up to 1"
        )
        yield _sighting(run, softmax, says, wanted)


def _sighting(run: Run, softmax: Op, says: str, wanted: int) -> Sighting:
    demonstrate = partial(_demonstrate, run, softmax, wanted)
    return Sighting(softmax, says, demonstrate, _edit(run, softmax, wanted), run.written_at(softmax))


def _edit(run: Run, softmax: Op, wanted: int) -> Edit | None:
    call, meaning = edits.own_call(run, softmax), f"the softmax runs over axis {wanted}"
    if call is None or any(keyword.arg == "dim" for keyword in call.keywords):
        return edits.with_keyword(run, call, "dim", str(wanted), meaning)
    position = 1 if softmax.form == "call" and softmax.role != "layer" else 0
    given: list[ast.expr] = call.args[position:]
    return edits.replaced(run, given[0], str(wanted), meaning) if given else None


def _probabilities(run: Run, softmax: Op) -> str:
    return "{0}.exp()" if run.name(softmax) == "logsoftmax" else "{0}"


def _demonstrate(run: Run, softmax: Op, wanted: int) -> Demonstration:
    def turned(graph: Graph) -> Graph:
        written = graph.build_of(softmax) or graph.by_id[softmax.id]
        tensors = () if softmax.role == "layer" else written.args[:1]
        return graph.with_op(replace(written, args=tensors, kwargs=(("dim", wanted),)))

    fact = f"torch.allclose({_probabilities(run, softmax)}.sum({wanted}), torch.tensor(1.0))"
    graph = asserting(alone(run, [softmax], softmax), fact, softmax.outputs[0])
    return Demonstration(graph, Cure(turned, f"with `dim={wanted}`"))


def _demonstrate_constant(run: Run, softmax: Op, axis: int) -> Demonstration:
    def widened(graph: Graph) -> Graph:
        scores = graph.values[run.operands(softmax)[0].id]
        shape = scores.shape or ()
        return graph.with_values(scores.resized((*shape[:axis], 2, *shape[axis + 1 :])))

    fact = f"{_probabilities(run, softmax)}.min() < 1"
    graph = asserting(alone(run, [softmax], softmax), fact, softmax.outputs[0])
    return Demonstration(graph, Cure(widened, f"when axis {axis} has two entries"))
