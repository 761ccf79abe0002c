from collections import Counter
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.model.report import Blame


@cause("item-of-other-type")
def item_of_other_type(case: Case) -> Iterator[Diagnosis]:
    """A dataset gives an item that cannot be collated: None, other keys, or a type such as a PIL image.

    Example:
        class Rows:
            def __len__(self):
                return 9
            def __getitem__(self, at):
                return None if at == 2 else torch.ones(2)
        next(iter(torch.utils.data.DataLoader(Rows(), batch_size=4)))

    Silent on:
        rows = [torch.ones(2), torch.ones(3)]
        next(iter(torch.utils.data.DataLoader(rows, batch_size=2)))
    """
    forms, fetching = case.trace.item_forms, case.trace.fetching
    if fetching is None or not forms or len(forms) != len(fetching.indices) or case.operands:
        return
    usual = min(Counter(forms).most_common(), key=lambda pair: "None" in pair[0])[0]
    odd = next((at for at, form in enumerate(forms) if form != usual), None)
    if odd is not None:
        says = f"dataset item {fetching.indices[odd]} is {forms[odd]}; others in its batch are {usual}"
        blame = Blame("user", "the dataset gives items of different types, which cannot be collated")
    elif case.traceback.last_file.endswith("collate.py"):
        says = f"each item is {usual}, which does not collate. Suggestion: tensors, or a `collate_fn`"
        blame = Blame("user", "the dataset gives a type that cannot be collated")
    else:
        return
    yield Diagnosis(
        fetching.item or fetching.loader,
        says,
        blame,
        also=(Mention(fetching.loader, "this loader collates them"),),
    )
