from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.mentions import where_it_fails
from shapebisect.model.report import Blame


@cause("backward-in-eval-mode", turn="decisive")
def backward_in_eval_mode(case: Case) -> Iterator[Diagnosis]:
    """A recurrent layer ran in eval mode, in which cuDNN keeps nothing for a backward.

    Example:
        def as_cudnn_does(gradient):
            torch._assert_async(torch.tensor(0), "cudnn RNN backward can only be called in training mode")
        rnn = nn.GRU(2, 2)
        rnn.eval()
        out, _ = rnn(torch.ones(3, 2))
        out.register_hook(as_cudnn_does)
        out.sum().backward()

    Silent on:
        nn.GRU(2, 2).eval()(torch.ones(3, 2))[0].backward()
    """
    if not case.symptoms.needs_training_mode:
        return
    says = (
        "sets eval mode, and the model is still in it when it trains. Suggestion: call `train()` afterwards"
    )
    calls = [it for it in case.code.calls("eval") if it.receiver is not None]
    layers = [op for op in case.graph.ops if op.role == "layer" and not op.training]
    lines = [
        *(Mention(it.place, says) for it in calls[:2]),
        *(
            Mention(op.place, f"{case.called(op)} runs in eval mode")
            for op in layers
            if _is_recurrent(case.graph.title(op))
        ),
        where_it_fails(case),
    ]
    blame = Blame("user", "a backward runs through a recurrent layer that was in eval mode")
    yield Diagnosis(*lines[0], blame, also=tuple(lines[1:]))


def _is_recurrent(title: str) -> bool:
    return title.endswith(("RNN", "LSTM", "GRU"))
