from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.case import Case
from shapebisect.explain.data_parallel import if_it_passes, use_in_repro
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.model.report import Blame


@cause("ddp-option-fails", turn="decisive")
def ddp_option_fails(case: Case) -> Iterator[Diagnosis]:
    """`DistributedDataParallel` fails on any model with one of its options, and passes without it.

    Example:
        import torch.distributed as dist
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        model = nn.parallel.DistributedDataParallel(nn.Linear(4, 2), static_graph=True)
        with model.no_sync():
            model(torch.ones(3, 4)).sum().backward()

    Silent on:
        import torch.distributed as dist
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        model = nn.parallel.DistributedDataParallel(nn.Linear(4, 2), static_graph=True)
        model(torch.ones(3, 5))
    """
    replica, use = case.capture.rank.replica if case.capture.rank else None, use_in_repro(case)
    if replica is None or use is None:
        return
    blame = Blame("unclear", "DDP fails when it is used in this way, whatever the model")
    if case.symptoms.is_internal_assert:
        blame = Blame("torch", "an internal check of DDP's fails, whatever the model")
    no_sync = case.code.calls("no_sync") if use.no_sync else []
    for name in use.options:
        without = replace(use, options={key: value for key, value in use.options.items() if key != name})
        if passing := if_it_passes(case, without, f"without {name}=True"):
            yield Diagnosis(
                replica.built,
                f"builds it with {name}=True, without which the repro passes",
                blame,
                also=tuple(Mention(call.place, "the repro needs `no_sync` too") for call in no_sync),
                passing=passing,
            )
