from collections.abc import Iterator
from functools import partial

from shapebisect.explain.suspicions import edits
from shapebisect.explain.suspicions.check import Sighting, check
from shapebisect.explain.suspicions.demonstrations import alone, asserting, without
from shapebisect.explain.suspicions.run import Run
from shapebisect.model.graph import Op
from shapebisect.model.suspicion import Cure, Demonstration
from shapebisect.model.value import Value

DETACHING = ("detach", "data", "tensor")
WITHOUT_A_DERIVATIVE = ("argmax", "long", "int", ">", "<", ">=", "<=")
MOST_NAMED = 3


@check("cut-graph")
def cut_graph(run: Run) -> Iterator[Sighting]:
    """An op on the way to the loss cuts the graph, so parameters in the optimizer never get a gradient.

    Example:
        encoder, head = nn.Linear(5, 4), nn.Linear(4, 3)
        optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], 0.1)
        x, y = torch.randn(8, 5), torch.randint(3, (8,))
        features = torch.tensor(encoder(x))
        F.cross_entropy(head(features), y).backward()
        optimizer.step()

    Silent on:
        backbone, head, teacher, unused = nn.Linear(5, 4), nn.Linear(4, 3), nn.Linear(5, 3), nn.Linear(2, 2)
        optimizer = torch.optim.SGD(nn.ModuleList([backbone, head, teacher, unused]).parameters(), 0.1)
        x = torch.randn(8, 5)
        with torch.no_grad():
            features = backbone(x)
        F.mse_loss(head(features), teacher(x).detach()).backward()
        optimizer.step()
    """
    if not run.survey.starved or (run.loads_weights and run.survey.trained):
        return
    for cut in run.ops_named(*DETACHING, *WITHOUT_A_DERIVATIVE):
        # With gradients off, or a layer in eval mode, it is frozen on purpose.
        if cut.id not in run.before_a_loss or run.has_grad_off(cut):
            continue
        before = [op for op in run.with_gradient_from([cut])[1:] if op.training]
        starved = {it.id: it for op in before for it in run.parameters(op) if it.id in run.survey.starved}
        if not starved or not _is_computed_with(run, cut):
            continue
        says = (
            f"no gradient passes {run.called(cut)}, so {_listed(list(starved.values()))} never got one,"
            " though the optimizer holds them. They stay as they were initialised"
        )
        edit = (
            edits.without_op(run, cut, "the layers before it train") if run.name(cut) in DETACHING else None
        )
        yield Sighting(cut, says, partial(_demonstrate, run, cut), edit)


def _is_computed_with(run: Run, cut: Op) -> bool:
    """Not a teacher's output, which only serves the loss as a target."""
    later = [run.graph.by_id[it] for it in run.after([cut]) & run.before_a_loss]
    return not run.survey.trained or any(map(run.is_trained, later))


def _listed(parameters: list[Value]) -> str:
    names = sorted(f"`{it.label}`" for it in parameters if it.label)
    if len(names) != len(parameters) or len(names) > MOST_NAMED:
        such_as = f", such as {names[0]}," if names else ""
        return f"{len(parameters)} of the parameters before it{such_as}"
    return " and ".join(names)


def _demonstrate(run: Run, cut: Op) -> Demonstration:
    graph = alone(run, [cut], cut).with_value(run.operands(cut)[0].id, requires_grad=True)
    graph = asserting(graph, "{0}.requires_grad", cut.outputs[0])
    return Demonstration(graph, Cure(partial(without, op=cut), f"without {run.called(cut)}"))
