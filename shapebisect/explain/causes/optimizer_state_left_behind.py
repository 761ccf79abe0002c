from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.model.report import Blame


@cause("optimizer-state-left-behind", turn="decisive")
def optimizer_state_left_behind(case: Case) -> Iterator[Diagnosis]:
    """An optimizer's state was loaded or made before the model moved to its device.

    Example:
        torch.__future__.set_swap_module_params_on_conversion(True)
        model = nn.Linear(3, 2)
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, nesterov=True)
        model(torch.ones(3)).sum().backward()
        optimizer.step()
        model.to("meta")
        optimizer.step()

    Silent on:
        weight = torch.ones(3, requires_grad=True)
        weight.grad = torch.ones(3).to_sparse()
        torch.optim.Adam([weight]).step()
    """
    if case.trace.state_left_behind is None or case.fault is None:
        return
    entry, behind, moved_to = case.trace.state_left_behind
    step = case.code.call(case.fault.place)
    name = step.receiver.text if step and step.receiver else ""
    loads = [
        it
        for it in case.code.calls("load_state_dict")
        if it.receiver and (it.receiver.text == name or "opt" in it.receiver.text.lower())
    ]
    # A module is moved where it stands, and a tensor's move has a result.
    moves = [it for it in case.code.calls("to", "cuda") if it.statement.text == it.text]
    fact = f"the optimizer's `{entry}` is on {behind}, and its parameter on {moved_to}"
    too_early = (
        f"loads the state to where the parameters are then, so {fact}. Suggestion: move the model first"
    )
    lines = [
        *(Mention(it.place, too_early) for it in loads[:1]),
        *(Mention(it.place, f"a move does not take the optimizer's state along: {fact}") for it in moves[:1]),
        Mention(case.fault.place, fact),
    ]
    blame = Blame("user", "the model moved, and its optimizer's state did not")
    yield Diagnosis(*lines[0], blame, also=tuple(lines[1:]))
