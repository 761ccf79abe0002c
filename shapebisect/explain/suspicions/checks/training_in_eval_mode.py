from collections.abc import Iterator

from shapebisect.explain.suspicions import edits
from shapebisect.explain.suspicions.check import Sighting, check
from shapebisect.explain.suspicions.modes import has_modes, mode_sighting
from shapebisect.explain.suspicions.run import Run


@check("training-in-eval-mode")
def training_in_eval_mode(run: Run) -> Iterator[Sighting]:
    """A whole model trains in eval mode, with its dropout off and its batch norm's statistics fixed.

    Example:
        model = nn.Sequential(nn.Linear(5, 6), nn.Dropout(), nn.Linear(6, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for epoch in range(2):
            for x in torch.randn(4, 8, 5):
                optimizer.zero_grad()
                model(x).pow(2).mean().backward()
                optimizer.step()
            model.eval()

    Silent on:
        model = nn.Sequential(nn.Linear(5, 6), nn.BatchNorm1d(6).eval(), nn.Dropout(), nn.Linear(6, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        model(torch.randn(8, 5)).pow(2).mean().backward()
        optimizer.step()
    """
    last_backward = None
    for op in run.graph.ops:
        if op.role == "backward":
            last_backward = op
        if op.role != "step" or last_backward is None:
            continue
        layers = [it for it in run.with_gradient_from([last_backward]) if it.role == "layer"]
        last_backward = None
        trained = [layer for layer in layers if run.is_trained(layer)]
        modal = next((layer for layer in layers if has_modes(run, layer)), None)
        if modal and trained and not any(layer.training for layer in layers):
            effect = "drops nothing" if "dropout" in run.name(modal) else "gathers no statistics"
            says = f"the model trains in eval mode at step {op.step:,}, so {run.called(modal)} {effect}"
            called = edits.model_call(run, modal)
            edit = None
            if called and called[1].isidentifier():
                line = edits.line_before(run, called[0], f"{called[1]}.train()")
                edit = edits.spliced(run, called[0], line, "the model trains in training mode")
            yield mode_sighting(run, modal, says, edit)
