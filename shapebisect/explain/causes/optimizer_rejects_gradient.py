from collections.abc import Iterator

from shapebisect.explain.case import Case, place_of
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.variants import passing
from shapebisect.model.report import Blame


@cause("optimizer-rejects-gradient")
def optimizer_rejects_gradient(case: Case) -> Iterator[Diagnosis]:
    """An optimizer's step is given a gradient that it cannot use: a sparse one, or one of another dtype.

    Example:
        bags = nn.EmbeddingBag(50, 4, sparse=True)
        model = nn.Sequential(bags, nn.Linear(4, 1))
        optimizer = torch.optim.Adamax(model.parameters())
        model(torch.ones(2, 3, dtype=torch.long)).sum().backward()
        optimizer.step()

    Silent on:
        torch.optim.Adamax(nn.Linear(4, 1).parameters(), lr=-1)
    """
    fault, graph = case.fault, case.trace.graph
    if fault is None or fault.role != "step" or case.failure.kind != "exception":
        return
    build = graph.build_of(fault)
    builds = Mention(build.place if build else None, f"builds this `{graph.short_title(build or fault)}`")
    for weight in graph.reads(fault):
        gradient = graph.values.get(weight.gradient or 0)
        if gradient is None or not (gradient.sparse or gradient.dtype != weight.dtype):
            continue
        kind = "sparse" if gradient.sparse else gradient.dtype
        says = f"makes {case.name(weight)}, whose gradient is {kind}; the step fails on it"
        call, edit = case.code.call(place_of(weight)), None
        if call is not None and call.keyword("sparse"):
            edit = call.with_keyword("sparse", "False", "its gradient is dense, which takes more memory")
        blame = Blame("user", f"this optimizer takes no {kind} gradient for that weight")
        variant = passing(case, "sparse", "dtype", "keyword")
        yield Diagnosis(place_of(weight), says, blame, also=(builds,), edit=edit, passing=variant)
        return
