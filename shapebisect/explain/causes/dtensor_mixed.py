from collections.abc import Iterator

from shapebisect.explain.case import Case, place_of
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.model.report import Blame
from shapebisect.model.value import Value


@cause("dtensor-mixed")
def dtensor_mixed(case: Case) -> Iterator[Diagnosis]:
    """An op gets a DTensor, such as a parameter under `fully_shard`, beside a plain tensor.

    Example:
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
        import torch.distributed as dist
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        average = torch.zeros(4, 2)
        weight = distribute_tensor(torch.ones(4, 2), init_device_mesh("cpu", (1,)), [Shard(0)])
        average.lerp_(weight, 0.1)

    Silent on:
        torch.zeros(4, 2).lerp_(torch.ones(4, 3), 0.1)
    """
    plain = [value for value in case.operands if not value.placements]
    spread = [value for value in case.operands if value.placements]
    if case.fault is None or not (plain and spread and case.symptoms.mixes_dtensors):
        return
    given = f"{case.called(case.fault)} gets {_named(case, spread[0])}, beside {_named(case, plain[0])}"
    fails = Mention(case.fault.place, given)
    made = Mention(place_of(plain[0]), f"makes the plain tensor that meets a DTensor at {case.fault.place}")
    first, *others = (made, fails) if made.at and str(made.at) != str(fails.at) else (fails,)
    blame = Blame("user", "an op takes either DTensors or plain tensors, and not both")
    yield Diagnosis(*first, blame, also=tuple(others))


def _named(case: Case, value: Value) -> str:
    return f"{case.name(value, '')} {value.shape}, {value.spread or 'a plain tensor'}".strip()
