from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain import upstream
from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.variants import passing
from shapebisect.explain.verdicts import on_rejected_input


@cause("short-last-batch", turn="conflict")
def short_last_batch(case: Case) -> Iterator[Diagnosis]:
    """The last batch of an epoch has fewer rows than the code counts on. Only training may drop it.

    Example:
        norm = nn.BatchNorm1d(3)
        for rows in torch.utils.data.DataLoader(torch.randn(9, 3), batch_size=4):
            norm(rows).sum().backward()

    Silent on:
        for rows in torch.utils.data.DataLoader(torch.randn(9, 3), batch_size=4):
            nn.BatchNorm1d(2)(rows)
    """
    remark, blame = upstream.short_last_batch(case), on_rejected_input(case)
    if (
        not remark
        or blame is None
        or case.fault is None
        or (case.symptoms.is_about_range and not case.symptoms.is_about_sizes)
    ):
        return
    batch = upstream.batch_of(case.graph, case.fault)
    assert batch is not None
    is_training = case.fault.training and not any(
        "no_grad" in repr(it) or "inference" in repr(it) for it in case.fault.regions
    )
    loaders = [it for it in case.code.calls("DataLoader") if str(it.place) == str(batch.loader)]
    edit = None
    if is_training:
        remark += ". Suggestion: `drop_last=True`"
        meaning = f"each epoch leaves out its last {len(batch.indices)} of {batch.length or 'all'} rows"
        edit = loaders[0].with_keyword("drop_last", "True", meaning) if loaders else None
    variant = passing(case, "size", "rank")
    if variant is not None:
        variant = replace(variant, condition=f"when the batch has {batch.batch_size} rows, as the others had")
    yield Diagnosis(batch.loader, remark, blame, edit=edit, passing=variant)
