from collections.abc import Iterator

from shapebisect.explain.case import Case, place_of
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.mentions import where_it_fails
from shapebisect.model.report import Blame


@cause("out-of-memory")
def out_of_memory(case: Case) -> Iterator[Diagnosis]:
    """The program asks for more memory than there is.

    Example:
        points = torch.ones(1).expand(1 << 24)
        gaps = points[:, None] - points

    Silent on:
        raise ValueError("the cache is out of memory")
    """
    if not (case.trace.largest or case.symptoms.is_out_of_memory) or case.raised_by_user:
        return
    largest = [
        (case.trace.graph.values[number], _megabytes(size))
        for number, size in case.trace.largest
        if size >= 2**14
    ]
    holders = (
        Mention(place_of(it), f"{case.name(it)} of shape {it.shape} holds {size}") for it, size in largest[:3]
    )
    sizes = ", ".join(f"{it.label or it.shape} {size}" for it, size in largest)
    yield Diagnosis(
        *where_it_fails(case),
        Blame("user", "the program asks for more memory than there is"),
        also=tuple(holders),
        findings=(f"The largest live tensors: {sizes}.",) if largest else (),
    )


def _megabytes(size: int) -> str:
    return f"{size / 2**20:,.{0 if size > 2**24 else 2}f} MiB"
