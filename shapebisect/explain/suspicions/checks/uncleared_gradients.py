import ast
from collections.abc import Iterator
from functools import partial

from shapebisect.explain.suspicions import edits
from shapebisect.explain.suspicions.check import Sighting, check
from shapebisect.explain.suspicions.demonstrations import asserting, one_weight_trained
from shapebisect.explain.suspicions.run import Run
from shapebisect.model.edit import Edit
from shapebisect.model.editing import with_added
from shapebisect.model.graph import Graph, Op
from shapebisect.model.suspicion import Cure, Demonstration


@check("uncleared-gradients")
def uncleared_gradients(run: Run) -> Iterator[Sighting]:
    """Gradients are not cleared between an optimizer's steps, so each step applies all earlier ones again.

    Example:
        model = nn.Linear(5, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(3):
            model(torch.randn(8, 5)).pow(2).mean().backward()
            optimizer.step()

    Silent on:
        model = nn.Linear(5, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for batch in range(8):
            model(torch.randn(8, 5)).pow(2).mean().backward()
            if batch % 2:
                optimizer.step()
                for parameter in model.parameters():
                    parameter.grad.data.zero_()
    """
    # Methods that compute their own gradients write them over the old ones.
    overwritten = (run.maker_past(run.operands(op)[0], ("data",)) for op in run.ops_named("copy"))
    if any(run.name(maker) == "grad" for maker in overwritten):
        return
    for step in run.ops_in_role("step"):
        if step.inputs[0] in run.survey.never_cleared:
            says = (
                "the gradients that this step applied are still there when the next backward pass begins."
                " Each step then applies the sum of all gradients so far"
            )
            yield Sighting(step, says, partial(_demonstrate, run, step), _edit(run, step))


def _edit(run: Run, step: Op) -> Edit | None:
    match call := run.node(step):
        case ast.Call(func=ast.Attribute(attr="step", value=optimizer), args=[], keywords=[]):
            pass
        case ast.Call(func=ast.Attribute(attr="step"), args=[ast.Name() as optimizer]) if (
            run.survey.is_scaled
        ):
            pass
        case _:
            return None
    line = edits.line_after(
        run, run.sources.statement_of(call), f"{run.sources.text_of(optimizer)}.zero_grad()"
    )
    return edits.spliced(run, call, line, "each step applies only its own gradients")


def _demonstrate(run: Run, step: Op) -> Demonstration:
    def cleared(graph: Graph) -> Graph:
        graph, _ = with_added(
            graph, "method", "zero_grad", step.args[0], before=graph.raiser, role="zero_grad"
        )
        return graph

    graph, weight = one_weight_trained(run, step, [step])
    graph = asserting(graph, '{0}.grad is None, "the next backward pass will add to it"', weight.id)
    return Demonstration(graph, Cure(cleared, "with a `zero_grad()` after the step"))
