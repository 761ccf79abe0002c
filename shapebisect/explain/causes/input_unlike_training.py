from collections.abc import Iterator

from shapebisect.explain.case import Case, place_of
from shapebisect.explain.conflict.accounts import conflict_in
from shapebisect.explain.conflict.inquiry import inquire
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.upstream import FURTHEST
from shapebisect.model.graph import Graph, Op
from shapebisect.model.value import Value


@cause("input-unlike-training", turn="conflict")
def input_unlike_training(case: Case) -> Iterator[Diagnosis]:
    """A model has trained on batches of one shape, and another loader gives it items of another.

    Example:
        from torch.utils.data import DataLoader, TensorDataset
        def loader(resizes):
            images = torch.rand(8, 1, 10, 10)
            return DataLoader(TensorDataset(F.avg_pool2d(images, 2) if resizes else images), batch_size=4)
        model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(18, 3))
        for (images,) in loader(True):
            model(images).sum().backward()
        for (images,) in loader(False):
            model(images)

    Silent on:
        model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(18, 3))
        for images in torch.utils.data.DataLoader(torch.rand(8, 1, 10, 10), batch_size=4):
            model(images)
    """
    inquiry = case.once(inquire)
    if inquiry is None or case.fault is None or conflict_in(case) != "size":
        return
    first_layer = _first_layer(case.graph, case.fault)
    given = case.graph.tensors(first_layer.inputs)[:1] if first_layer else []
    if first_layer is None or not given or given[0].batch is None:
        return
    now, before = given[0], _input_at_earlier_steps(case.graph, first_layer)
    if before is None or before.batch is None or (before.shape or ())[1:] == (now.shape or ())[1:]:
        return
    assert now.batch is not None
    is_one_loader = str(before.batch.loader) == str(now.batch.loader)
    if is_one_loader and str(place_of(before)) == str(place_of(now)):
        return  # one loader whose items vary, as sentences do
    says = f"this gives the model {now.shape}, and it has trained on {before.shape}, from {place_of(before)}"
    at = place_of(now) if is_one_loader else now.batch.loader
    made = Mention(now.batch.item, f"the item that is handed over here is {(now.shape or ())[1:]}")
    yield Diagnosis(at, says, inquiry.blame, also=(made,))


def _first_layer(graph: Graph, op: Op) -> Op | None:
    """On the way from the data to an op."""
    found = None
    for _ in range(FURTHEST):
        found = op if op.role == "layer" else found
        given = graph.tensors(op.inputs)
        if not given or given[0].batch is not None or given[0].id not in graph.makers:
            break
        op = graph.makers[given[0].id]
    return found


def _input_at_earlier_steps(graph: Graph, call: Op) -> Value | None:
    earlier = (op for op in graph.ops if op.callee == call.callee and op.step < call.step)
    last = max(earlier, key=lambda op: op.id, default=None)
    return next(iter(graph.tensors(last.inputs)), None) if last else None
