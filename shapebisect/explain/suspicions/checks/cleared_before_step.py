import ast
from collections.abc import Iterator
from functools import partial

from shapebisect.explain.suspicions import edits
from shapebisect.explain.suspicions.check import Sighting, check
from shapebisect.explain.suspicions.demonstrations import asserting, one_weight_trained
from shapebisect.explain.suspicions.run import Run
from shapebisect.facts.source import last_name
from shapebisect.model.edit import Edit
from shapebisect.model.graph import Graph, Op
from shapebisect.model.suspicion import Cure, Demonstration


@check("cleared-before-step")
def cleared_before_step(run: Run) -> Iterator[Sighting]:
    """Gradients are cleared after the backward pass and before the step, which then has nothing to apply.

    Example:
        model = nn.Linear(5, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(3):
            model(torch.randn(8, 5)).pow(2).mean().backward()
            optimizer.zero_grad()
            optimizer.step()

    Silent on:
        generator, critic = nn.Linear(2, 5), nn.Linear(5, 1)
        first, second = (torch.optim.SGD(it.parameters(), 0.1) for it in (generator, critic))
        for step in range(3):
            first.zero_grad()
            critic(generator(torch.randn(8, 2))).mean().backward()
            second.zero_grad()
            first.step()
            critic(torch.randn(8, 5)).mean().backward()
            second.step()
    """
    since: dict[object, int] = {}
    for step in run.ops_in_role("step"):
        interval = [op for op in run.graph.ops if since.get(step.args[0], 0) < op.id < step.id]
        since[step.args[0]] = step.id
        backward = next((op for op in reversed(interval) if op.role == "backward"), None)
        if backward is None or backward.step != step.step:
            continue
        held = {value.id for value in run.parameters(step)}
        between = [op for op in interval if op.id > backward.id]
        clearing = next((op for op in between if _clears(run, op, step, held)), None)
        if clearing is None or any(_sets_gradients(run, op) for op in between):
            continue
        says = (
            f"this clears the gradients that the backward pass at {backward.place} has just computed."
            f" The step at {step.place} has nothing to apply, so the model never trains"
        )
        yield Sighting(clearing, says, partial(_demonstrate, run, step), _edit(run, clearing, step))


def _clears(run: Run, op: Op, step: Op, held: set[int]) -> bool:
    if op.role == "zero_grad":
        return op.args[0] == step.args[0]
    # A model's own `zero_grad()`. Gradients that are dropped one by one are being chosen.
    is_reset = op.form == "setattr" and op.name == "grad" and op.args[1] is None and op.inputs[0] in held
    return (
        is_reset
        and op.place is not None
        and "zero_grad" in op.place.text
        and held.isdisjoint(run.survey.trained)
    )


def _sets_gradients(run: Run, op: Op) -> bool:
    is_reset = (op.form == "setattr" and op.args[1] is None) or run.name(op) in (
        "zero",
        "detach",
        "requiresgrad",
    )
    return bool(op.writes) and not is_reset


def _edit(run: Run, clearing: Op, step: Op) -> Edit | None:
    """The two statements change places."""
    first, second = run.node(clearing), run.node(step)
    if first is None or second is None or last_name(first) != "zero_grad" or last_name(second) != "step":
        return None
    first, second = run.sources.statement_of(first), run.sources.statement_of(second)
    if run.sources.parent[first] is not run.sources.parent[second] or not isinstance(second, ast.Expr):
        return None
    swap = [(first, run.sources.text_of(second)), (second, run.sources.text_of(first))]
    return edits.spliced(run, first, [*swap], "the step applies the gradients before they are cleared")


def _demonstrate(run: Run, step: Op) -> Demonstration:
    clearing = Op(run.graph.next_id, "method", "zero_grad", args=step.args[:1], role="zero_grad")

    def uncleared(graph: Graph) -> Graph:
        return graph.with_ops(op for op in graph.ops if op.id != clearing.id)

    graph, weight = one_weight_trained(run, step, [clearing, step])
    graph = asserting(graph, '{0}.grad is not None, "the step had nothing to apply"', weight.id)
    return Demonstration(graph, Cure(uncleared, "without the `zero_grad()` before the step"))
