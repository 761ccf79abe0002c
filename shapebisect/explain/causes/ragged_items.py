from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.batches import odd_one_out
from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.upstream import feeding
from shapebisect.explain.variants import passing
from shapebisect.model.argument import Seq
from shapebisect.model.edit import Edit
from shapebisect.model.failure import Place
from shapebisect.model.graph import Op
from shapebisect.model.report import Blame
from shapebisect.model.value import Value

_PAD = "torch.nn.utils.rnn.pad_sequence"


@cause("ragged-items")
def ragged_items(case: Case) -> Iterator[Diagnosis]:
    """The items of a batch differ in shape, and cannot be stacked without a `collate_fn`.

    Example:
        class Clips:
            def __len__(self):
                return 8
            def __getitem__(self, at):
                return torch.ones(20 + at)
        loader = torch.utils.data.DataLoader(Clips(), batch_size=4)
        next(iter(loader))

    Silent on:
        torch.stack([torch.ones(20), torch.ones(21)])
    """
    found, fetching = odd_one_out(case), case.trace.fetching
    if found is None or fetching is None:
        return
    index, item, usual = found
    blame = Blame("user", "the dataset's items differ in shape, and so cannot be stacked")
    shapes = Counter(it.shape for it in case.operands)
    mostly_alike = shapes[usual] > len(case.operands) / 2
    others = f"most in its batch have {usual}" if mostly_alike else f"another in its batch has {usual}"
    odd = Diagnosis(fetching.item, f"dataset item {index} has shape {item.shape}; {others}", blame)
    if mostly_alike and (cut := _slice_that_falls_short(case, item)):
        says = f"{odd.says}: this slice runs past the end, and so gives less"
        odd = replace(odd, at=cut.place, says=says, also=(Mention(fetching.item, "hands that item over"),))
    if case.fault is not None and not case.traceback.last_file.endswith("collate.py"):
        loader = Diagnosis(
            case.fault.place, f"this `collate_fn` joins items of shapes {usual} and {item.shape}", blame
        )
    else:
        says = f"default collation needs items of one shape, and gets {usual} and {item.shape}"
        only_length = len({shape[1:] for shape in shapes if shape}) == 1
        edit = _padding(case, fetching.loader) if only_length and not mostly_alike else None
        loader = Diagnosis(fetching.loader, f"{says}. Suggestion: a `collate_fn` that pads", blame, edit=edit)
    # One odd item is a fault of the data; lengths that all differ are its nature.
    variant = passing(case, "size", "rank")
    for diagnosis in (odd, loader) if mostly_alike else (loader, odd):
        yield replace(diagnosis, passing=variant)


def _slice_that_falls_short(case: Case, item: Value) -> Op | None:
    """Of the first axis, among the ops that made an item."""
    graph = case.graph
    maker = graph.makers.get(item.id)
    made = [item, *feeding(graph, maker)] if maker else []
    for op in (graph.makers[it.id] for it in made if it.id in graph.makers):
        index = op.args[1] if graph.short_title(op) == "indexing" and op.stack else None
        stop = index.items[1] if isinstance(index, Seq) and index.kind == "slice" else None
        if isinstance(stop, int) and (shape := graph.values[op.inputs[0]].shape) and stop > shape[0]:
            return op
    return None


def _padding(case: Case, loader: Place | None) -> Edit | None:
    call, forms = case.code.call(loader), set(case.trace.item_forms)
    if call is None or call.keyword("collate_fn") or len(forms) != 1:
        return None
    form = forms.pop()
    if form == "Tensor":
        collate = f"lambda items: {_PAD}(items, batch_first=True)"
    elif form.startswith("("):
        padded = f"{_PAD}(part, batch_first=True) if getattr(part[0], 'ndim', 0) else torch.tensor(part)"
        collate = f"lambda items: [{padded} for part in zip(*items)]"
    else:
        return None
    return call.with_keyword(
        "collate_fn", collate, "shorter items are padded with zeros, which the model sees"
    )
