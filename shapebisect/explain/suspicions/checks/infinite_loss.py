from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from shapebisect.explain.suspicions import edits
from shapebisect.explain.suspicions.check import Sighting, check
from shapebisect.explain.suspicions.demonstrations import asserting
from shapebisect.explain.suspicions.run import Run, named
from shapebisect.facts.slices import sliced
from shapebisect.model.graph import Op
from shapebisect.model.suspicion import Demonstration
from shapebisect.model.value import Value

ALWAYS_FINITE = ("softmax", "sigmoid", "tanh", "scaleddotproductattention")


@check("infinite-loss")
def infinite_loss(run: Run) -> Iterator[Sighting]:
    """The loss is infinite, and not only because a `GradScaler` has scaled it.

    Example:
        model = nn.Linear(5, 1)
        x, spread = torch.randn(8, 5), torch.zeros(8)
        penalty = -torch.log(spread)
        loss = model(x).pow(2).mean() + penalty.mean()
        loss.backward()

    Silent on:
        model = nn.Linear(5, 4)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        scaler = torch.amp.GradScaler("cpu", init_scale=3e38)
        for step in range(4):
            optimizer.zero_grad()
            logits = model(torch.randn(8, 5)).masked_fill(torch.arange(4) == 3, -torch.inf)
            scaler.scale(9 * F.cross_entropy(logits, torch.randint(3, (8,)))).backward()
            scaler.step(optimizer)
            scaler.update()
    """
    for backward in run.backwards:
        loss = run.operands(backward)[0]
        scaling = run.graph.makers.get(loss.id)
        if run.survey.is_scaled and scaling and run.operands(scaling):
            loss = run.operands(scaling)[0]
        if loss.id not in run.survey.infinite:
            continue
        says = f"the loss is infinite at step {backward.step:,}"
        if loss.id not in run.graph.makers:  # late in a run, a model's call may go unrecorded
            yield Sighting(backward, says, None, at=next(iter(loss.stack), None))
            continue
        path = _path_to_infinity(run, loss)
        first = path[-1]
        fault = next((op for op in path if run.is_loss(op)), first)
        edit = None
        given = next((it for it in run.operands(fault) if it.id in run.survey.infinite), None)
        if given is None:
            says += f". The infinity is first seen in the result of {run.called(fault)}"
        else:
            origin = f", from {run.called(first)} at {first.place}" if first is not fault else ""
            says += f". {run.called(fault)} is given infinities in {named(given, 'its input')}{origin}"
            if run.setting(fault, "label_smoothing", position=7):
                says += ". `label_smoothing` gives weight to every class, those at -inf too"
                meaning = "classes that are masked out add nothing to the loss"
                edit = edits.with_keyword(run, edits.own_call(run, fault), "label_smoothing", "0.0", meaning)
        yield Sighting(
            fault, says, partial(_demonstrate, run, fault, loss), edit, edit.place if edit else None
        )


def _path_to_infinity(run: Run, loss: Value) -> list[Op]:
    """From the loss back to the earliest result that is known to be infinite. Most are gone by then."""
    paths = {loss.id: [run.graph.makers[loss.id]]}
    todo, earliest = [loss], loss
    for value in todo:
        for operand in run.operands(paths[value.id][-1]):
            maker = run.graph.makers.get(operand.id)
            is_finite = operand.id in run.survey.finite or run.name(maker) in ALWAYS_FINITE
            if maker and not is_finite and operand.id not in paths:
                paths[operand.id] = [*paths[value.id], maker]
                todo.append(operand)
                if operand.id in run.survey.infinite:
                    earliest = operand
    return paths[earliest.id]


def _demonstrate(run: Run, fault: Op, loss: Value) -> Demonstration:
    """From the nearest values that were kept: the weights before them are not the run's."""
    ids = {run.graph.makers[loss.id].id}
    todo = [run.graph.by_id[it] for it in ids]
    for op in todo:
        for operand in run.operands(op):
            maker = run.graph.makers.get(operand.id)
            is_known = operand.fill.kind == "data" and operand.id not in run.survey.infinite
            if maker and maker.id not in ids and not is_known:
                ids.add(maker.id)
                todo.append(maker)
    graph = replace(sliced(run.graph, ids, fault), pinned=frozenset({_path_to_infinity(run, loss)[-1].id}))
    return Demonstration(asserting(graph, "not {0}.isinf().any()", loss.id))
