from collections.abc import Iterator

from shapebisect.explain.autograd_edits import out_of_place
from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.variants import passing
from shapebisect.model.report import Blame


@cause("changed-in-place")
def changed_in_place(case: Case) -> Iterator[Diagnosis]:
    """An in-place op overwrites a tensor that backward needs.

    Example:
        hidden = nn.Linear(4, 4)(torch.randn(3, 4)).relu()
        hidden += 1 - torch.rand(4)
        hidden.sum().backward()

    Silent on:
        counts = torch.zeros(3)
        counts += torch.ones(4)
    """
    fault = case.fault
    if fault is None or not case.writers or case.writers[0].role == "step":
        return
    writer = case.writers[0]
    name = case.name(saved := case.overwritten_by(writer), f"a tensor of shape {saved.shape}")
    changes = Mention(
        writer.place, f"{case.called(writer)} changes {name} in place, before the backward that needs it"
    )
    saves = Mention(fault.place, f"{case.called(fault)} saves {name} for backward")
    lines = [changes, saves]
    if writer.role == "layer" and (build := case.graph.build_of(writer)):
        lines.insert(
            0, Mention(build.place, f"`inplace=True` makes it overwrite {name}, which backward needs")
        )
    if writer.by_library:
        blame = Blame("unclear", "a library's in-place op changed a tensor that backward needed")
    else:
        blame = Blame("user", "your code changed a tensor in place that backward needed")
    yield Diagnosis(
        *lines[0],
        blame,
        also=tuple(lines[1:]),
        edit=out_of_place(case, writer),
        passing=passing(case, "in place"),
    )
