from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.model.report import Blame


@cause("jagged-offsets-differ")
def jagged_offsets_differ(case: Case) -> Iterator[Diagnosis]:
    """Two jagged tensors meet that were built apart. They must share their offsets; equal ones will not do.

    Example:
        words = torch.nested.nested_tensor([torch.ones(3, 4), torch.ones(5, 4)], layout=torch.jagged)
        tags = torch.nested.nested_tensor([torch.ones(3, 4), torch.ones(5, 4)], layout=torch.jagged)
        words + tags

    Silent on:
        words = torch.nested.nested_tensor([torch.ones(3, 4), torch.ones(5, 4)], layout=torch.jagged)
        words + torch.ones(7)
    """
    if len(ragged := case.symptoms.ragged_sizes) != 2:
        return
    calls = case.code.calls("nested_tensor", "as_nested_tensor", "nested_tensor_from_jagged")
    builders = [it.place for it in calls if it.keyword("layout") or it.callee.endswith("from_jagged")]
    says = (
        f"each jagged tensor is built with offsets of its own, so `{ragged[0]}` is not `{ragged[1]}`, "
        "even where the lengths are equal. Suggestion: build the second with "
        "`torch.nested.nested_tensor_from_jagged(values, offsets=first.offsets())`"
    )
    meets = Mention(case.raised_at, "the two jagged tensors meet here")
    blame = Blame("user", "jagged tensors go together only if they share one tensor of offsets")
    yield Diagnosis(builders[-1] if builders else case.raised_at, says, blame, also=(meets,))
