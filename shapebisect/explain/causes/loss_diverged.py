from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.mentions import where_it_fails
from shapebisect.explain.nans import birth
from shapebisect.explain.variants import passing
from shapebisect.model.edit import Edit
from shapebisect.model.graph import Op
from shapebisect.model.report import Blame


@cause("loss-diverged")
def loss_diverged(case: Case) -> Iterator[Diagnosis]:
    """The loss grows step by step, until its values overflow.

    Example:
        model = nn.Linear(3, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        for step in range(60):
            optimizer.zero_grad()
            (model(torch.randn(8, 3) * 3) - 1).square().mean().backward()
            optimizer.step()

    Silent on:
        weight = torch.zeros(3, requires_grad=True)
        (weight / weight).sum().backward()
    """
    graph, divergence = case.trace.graph, case.trace.divergence
    is_nan = case.failure.kind == "nan"
    if divergence is None or not (is_nan or any(it.range and it.range.nans for it in case.operands)):
        return
    (first, least), (last, most) = divergence
    grew = "The values grew step by step until they overflowed" if is_nan else "The values grew step by step"
    finding = (
        f"{grew}: the loss went from {least:.3g} at step {first:,} to {most:.3g} at step {last:,}. "
        "Suggestion: a lower learning rate, scaled inputs, or gradient clipping."
    )
    steps = [op for op in graph.ops if op.role == "step"]
    build = graph.build_of(steps[-1]) if steps else None
    line, edit = where_it_fails(case), None
    if build is not None and build.place is not None:
        rate = build.keyword("lr")
        says = "the loss grew without bound under this optimizer's learning rate"
        line = Mention(build.place, f"{says} of {rate}" if rate else says)
        edit = _slower(case, build)
    blame = Blame("user", "the training diverges")
    findings = (finding, *birth(case)) if is_nan else (finding,)
    yield Diagnosis(*line, blame, edit=edit, passing=passing(case), findings=findings)


def _slower(case: Case, build: Op) -> Edit | None:
    call = case.code.call(build.place)
    rate = call.keyword("lr") if call else None
    if rate is None:
        return None
    value = getattr(rate.node, "value", None)
    lower = f"{value / 100:g}" if isinstance(value, int | float) else f"{rate.atom} / 100"
    return rate.become(lower, "the learning rate is a hundredth of what it was")
