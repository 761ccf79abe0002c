from collections.abc import Iterator

from shapebisect.explain.autograd_edits import detached_at, detached_between_steps
from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.variants import passing
from shapebisect.facts import flow
from shapebisect.model.report import Blame


@cause("step-before-backward")
def step_before_backward(case: Case) -> Iterator[Diagnosis]:
    """An optimizer updates weights that a later backward still needs.

    Example:
        critic = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
        optimizer = torch.optim.SGD(critic.parameters(), lr=0.1)
        score = critic(torch.randn(5, 3, requires_grad=True))
        score.mean().backward(retain_graph=True)
        optimizer.step()
        (-score).mean().backward()

    Silent on:
        gates = torch.randn(4, requires_grad=True).sigmoid()
        gates.mul_(2).sum().backward()
    """
    fault, raiser = case.fault, case.raiser
    if fault is None or raiser is None or not case.writers or case.writers[0].role != "step":
        return
    step = case.writers[0]
    name = case.name(case.overwritten_by(step), "a weight")
    blame = Blame("user", "your optimizer's step changed a weight that a later backward needed")
    updates = Mention(
        step.place, f"{case.called(step)} updates {name} in place, before the backward that needs it"
    )
    saves = Mention(fault.place, f"{case.called(fault)} saves {name} for backward")
    crossed = flow.crossing(case.graph, fault, raiser)
    if crossed is None or crossed.user is raiser:
        yield Diagnosis(*updates, blame, also=(saves,), passing=passing(case, "order"))
        return
    kept = case.name(crossed.value)
    uses = Mention(
        crossed.user.place, f"uses {kept}, which was computed before that update and keeps its graph"
    )
    if crossed.backward.place != raiser.place:
        advice = f"Suggestion: compute {kept} again after the step, or step after both backward passes."
        yield Diagnosis(
            *updates, blame, also=(uses, saves), passing=passing(case, "order"), findings=(advice,)
        )
        return
    # One backward, run twice: `retain_graph` has only put off the error of a state that is never detached.
    edit = detached_between_steps(case, raiser, crossed.value) or detached_at(
        case, crossed.user, crossed.value
    )
    says = (
        f"{kept} is carried over from the step before with its graph, whose weights have been updated since"
    )
    yield Diagnosis(
        crossed.user.place, says, blame, also=(updates, saves), edit=edit, passing=passing(case, "detach")
    )
