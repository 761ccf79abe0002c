from collections.abc import Iterator
from functools import partial

from shapebisect.explain.suspicions import edits
from shapebisect.explain.suspicions.check import Sighting, check
from shapebisect.explain.suspicions.demonstrations import alone, asserting, without
from shapebisect.explain.suspicions.run import BINARY_LOSSES_OF_LOGITS, CROSS_ENTROPIES, REARRANGING, Run
from shapebisect.model.graph import Op
from shapebisect.model.suspicion import Cure, Demonstration
from shapebisect.model.value import Fill

ACTIVATIONS = ("softmax", "logsoftmax", "sigmoid")


@check("double-activation")
def double_activation(run: Run) -> Iterator[Sighting]:
    """A softmax, log-softmax or sigmoid feeds a loss that takes logits and applies its own.

    Example:
        model = nn.Sequential(nn.Linear(5, 1), nn.Sigmoid())
        x, y = torch.randn(8, 5), torch.rand(8)
        F.binary_cross_entropy_with_logits(model(x).squeeze(1), y).backward()

    Silent on:
        student, teacher = nn.Linear(5, 3), nn.Linear(5, 3).requires_grad_(False)
        x, y = torch.randn(8, 5), torch.randint(3, (8,))
        logits = student(x)
        soft = F.cross_entropy(logits, teacher(x).softmax(1))
        (soft + F.nll_loss(logits.log_softmax(1), y)).backward()
    """
    for loss in run.ops_named(*CROSS_ENTROPIES, *BINARY_LOSSES_OF_LOGITS):
        activation = run.maker_past(run.operands(loss)[0], REARRANGING | {"indexing"})
        if activation is None or run.name(activation) not in ACTIVATIONS:
            continue
        own = "log-softmax" if run.name(loss) in CROSS_ENTROPIES else "sigmoid"
        is_harmless = run.name(activation) == "logsoftmax" and own == "log-softmax"
        if is_harmless:
            effect = "One of the two is wasted: it is `nll_loss` that takes log-probabilities"
        else:
            effect = "Squashed twice, the model can never be sure of an answer, and its gradients are small"
        says = (
            f"the result of {run.called(activation)} goes to {run.called(loss)} at {loss.place},"
            f" which takes logits and applies a {own} itself. {effect}"
        )
        edit = edits.without_op(run, activation, "the loss gets logits")
        demonstrate = partial(_demonstrate, run, activation, loss)
        yield Sighting(activation, says, demonstrate, edit, run.written_at(activation), not is_harmless)


def _demonstrate(run: Run, activation: Op, loss: Op) -> Demonstration:
    path = [run.graph.by_id[it] for it in run.graph.between(activation, loss)]
    graph = alone(run, path, activation)
    graph = graph.with_value(run.operands(activation)[0].id, fill=Fill(number=2.0))
    if run.name(activation) == "logsoftmax":
        fact = '{0}.max() > 0, "the loss wants logits, not log-probabilities"'
    else:
        fact = 'not 0 <= {0}.min() <= {0}.max() <= 1, "the loss wants logits, not probabilities"'
    graph = asserting(graph, fact, run.operands(loss)[0].id)
    return Demonstration(graph, Cure(partial(without, op=activation), f"without {run.called(activation)}"))
