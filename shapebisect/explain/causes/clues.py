from collections.abc import Iterator

from shapebisect.explain import shapes
from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.mentions import what_the_variant_changes, where_it_fails
from shapebisect.explain.provenance import Clue
from shapebisect.explain.variants import search
from shapebisect.explain.verdicts import on_rejected_input


@cause("clues", fallback=True)
def clues(case: Case) -> Iterator[Diagnosis]:
    """Rules of thumb about sizes and indices.

    Example:
        head = nn.Linear(9, 2)
        head(torch.ones(3, 4))

    Silent on:
        torch.multinomial(-torch.ones(3), 1)
    """
    blame = on_rejected_input(case)
    if blame is None or case.fault is None:
        return
    found = search(case)
    rules = [
        shapes.index_out_of_range,
        shapes.axis_squeezed_away,
        shapes.layer_does_not_fit,
        shapes.batch_on_other_axis,
        shapes.tuple_passed_on,
        shapes.shape_in_message,
    ]
    if found.change is None or found.change.aspect in ("size", "rank"):
        rules += [shapes.short_last_batch, shapes.size_entered]
    seen = [clue for rule in rules for clue in rule(case) if clue.place]
    if seen:
        seen += [
            Clue(50, *where_it_fails(case)),
            *(Clue(85, *it) for it in what_the_variant_changes(case, found)),
        ]
        first, *others = (Mention(it.place, it.why) for it in sorted(seen, key=lambda it: -it.rank))
        yield Diagnosis(
            *first, blame, also=tuple(others), passing=found.passing, findings=tuple(found.findings)
        )
