from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.case import Case
from shapebisect.explain.data_parallel import if_it_passes, use_in_repro
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.model.failure import Place
from shapebisect.model.report import Blame


@cause("ddp-unused-parameters", turn="decisive")
def ddp_unused_parameters(case: Case) -> Iterator[Diagnosis]:
    """`DistributedDataParallel` waits for the gradient of a parameter that took no part in the loss.

    Example:
        import torch.distributed as dist
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        net = nn.Linear(4, 2)
        net.aux_head = nn.Linear(4, 1)
        model = nn.parallel.DistributedDataParallel(net)
        for step in range(2):
            model(torch.ones(3, 4)).sum().backward()

    Silent on:
        import torch.distributed as dist
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        model = nn.parallel.DistributedDataParallel(nn.Linear(4, 2))
        model(torch.ones(3, 5))
    """
    replica = case.capture.rank.replica if case.capture.rank else None
    if replica is None:
        return
    by_line: dict[Place | None, list[str]] = defaultdict(list)
    for parameter in replica.numbered(case.symptoms.unused_parameters):
        by_line[parameter.built or replica.built].append(f"`{parameter.name}`")
    mentions = [
        Mention(at, f"{_some_of(names)} got no gradient in the last step") for at, names in by_line.items()
    ]
    if not mentions:
        return
    passing = None
    if use := use_in_repro(case):
        tolerant = replace(use, options={**use.options, "find_unused_parameters": True})
        passing = if_it_passes(case, tolerant, "with find_unused_parameters=True")
    advice = "use or freeze those parameters, or give find_unused_parameters=True here"
    yield Diagnosis(
        *mentions[0],
        Blame("user", "DDP waits for a gradient of every parameter that requires one"),
        also=(*mentions[1:], Mention(replica.built, advice)),
        passing=passing,
    )


def _some_of(names: list[str], most: int = 4) -> str:
    named = ", ".join(names[:most])
    return f"{named} and {len(names) - most} more" if len(names) > most else named
