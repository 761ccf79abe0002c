"""Programs that need a process group: one of a single rank where that will do, on gloo and loopback."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from shapebisect.model.argument import Call, Ref, Seq, Symbol
from shapebisect.model.editing import with_input
from shapebisect.model.graph import Graph, Op
from shapebisect.model.outcome import Program
from shapebisect.model.rank import Collective

_LOOPBACK = f'os.environ["GLOO_SOCKET_IFNAME"] = "{"lo0" if sys.platform == "darwin" else "lo"}"'
GROUP_OF_ONE = (
    f"{_LOOPBACK}\n"
    'torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)'
)
GIVE_UP_SECONDS = 3
_TENSOR = "torch.distributed.tensor"
_CALLS = {
    "all_reduce": "dist.all_reduce({x})",
    "all_gather": "dist.all_gather([{x} for _ in range(2)], {x})",
    "broadcast": "dist.broadcast({x}, 0)",
    "reduce": "dist.reduce({x}, 0)",
    "reduce_scatter": "dist.reduce_scatter({x}, [{x}, {x}])",
    "barrier": "dist.barrier()",
}
_TWO_RANKS = """\
import {modules}

import torch
import torch.distributed as dist


def run(rank, path):
    {loopback}
    dist.init_process_group("gloo", f"file://{{path}}", rank=rank, world_size=2{timeout})
    if rank == 0:
        {first}
    else:
        {second}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.Process(target=run, args=(1, f"{{folder}}/store"), daemon=True).start()
        run(0, f"{{folder}}/store")
"""


def in_a_group_of_one(graph: Graph) -> Graph:
    """With a process group, and with each input that was a DTensor made into one again."""
    for value in graph.inputs:
        if value.placements:
            graph, whole = with_input(graph, value, placements=(), mesh=(), name="", stack=())
            mesh = Call(
                Symbol("torch.distributed.device_mesh.init_device_mesh", "torch.distributed.device_mesh"),
                (value.device, Seq("tuple", (1,) * len(value.placements))),
            )
            placements = Seq("list", tuple(Symbol(f"{_TENSOR}.{it}", _TENSOR) for it in value.placements))
            distribute = Symbol(f"{_TENSOR}.distribute_tensor", _TENSOR)
            op = Op(
                graph.next_id, "call", callee=distribute, args=(whole, mesh, placements), result=Ref(value.id)
            )
            graph = graph.with_ops((op, *graph.ops))
    return replace(graph, switches=(Symbol(GROUP_OF_ONE, "os"), *graph.switches))


@dataclass(frozen=True)
class DataParallel:
    """The ways in which a use of `DistributedDataParallel` can matter, whatever its model."""

    options: Mapping[str, bool] = field(default_factory=dict)
    unused: str = ""
    """The name of a layer that takes no part in the loss."""
    no_sync: bool = False
    steps: int = 1

    @property
    def program(self) -> Program:
        lines = ["import os", "", "import torch", "", GROUP_OF_ONE]
        model = "torch.nn.Linear(1, 1)"
        if self.unused:
            lines += [f"net = {model}", f"net.{self.unused} = {model}  # never called"]
            model = "net"
        arguments = [model, *(f"{name}={value}" for name, value in self.options.items())]
        lines.append(f"model = torch.nn.parallel.DistributedDataParallel({', '.join(arguments)})")
        blocks = [f"for _ in range({self.steps}):"] if self.steps > 1 else []
        if self.no_sync:
            blocks.append("with model.no_sync():")
        for depth, line in enumerate([*blocks, "model(torch.ones(1)).backward()"]):
            lines.append("    " * depth + line)
        return Program("\n".join(lines) + "\n")


def two_ranks(
    first: Collective, second: Collective | None, *, leaves: bool, gives_up: bool
) -> Program | None:
    """Rank 0 is the main process. Without a collective, rank 1 `leaves`, or else is busy elsewhere."""
    if first.name not in _CALLS or (second is not None and second.name not in _CALLS):
        return None
    # Staying keeps its connection open, as it was in the real job.
    other = [_call(second)] if second else []
    if not leaves:
        other.append("time.sleep(60)")
    modules = ["datetime"] if gives_up else []
    modules += ["os", "tempfile"] if leaves else ["os", "tempfile", "time"]
    source = _TWO_RANKS.format(
        modules="\nimport ".join(modules),
        loopback=_LOOPBACK,
        timeout=f", timeout=datetime.timedelta(seconds={GIVE_UP_SECONDS})" if gives_up else "",
        first=_call(first),
        second="\n        ".join(other or ["dist.destroy_process_group()"]),
    )
    return Program(source)


def _call(collective: Collective) -> str:
    sizes = ", ".join(map(str, next(iter(collective.shapes), ()))) or "()"
    dtype = next(iter(collective.dtypes), "float32")
    tensor = f"torch.zeros({sizes})" if dtype == "float32" else f"torch.zeros({sizes}, dtype=torch.{dtype})"
    where = f"  # {collective.stack[0]}" if collective.stack else ""
    return _CALLS[collective.name].format(x=tensor) + " ".join(where.splitlines())
