"""One process of a distributed job, as it stood when the job failed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from shapebisect.model.failure import Failure, Place
from shapebisect.model.value import Shape

DEFAULT_GROUP = "0"


@dataclass(frozen=True)
class Collective:
    """From torch's flight recorder, which also sees those that DDP and FSDP start."""

    group: str
    number: int
    """Counted in its group. Those of one number on all ranks are meant to be one exchange."""
    name: str
    backend: str = "gloo"
    shapes: tuple[Shape, ...] = ()
    dtypes: tuple[str, ...] = ()
    stack: tuple[Place, ...] = ()
    in_backward: bool = False
    done: bool = True


@dataclass(frozen=True)
class Parameter:
    name: str
    built: Place | None = None


@dataclass(frozen=True)
class Replica:
    """A model under `DistributedDataParallel`."""

    options: Mapping[str, bool] = field(default_factory=dict)
    """Those that differ from their defaults."""
    built: Place | None = None
    parameters: tuple[Parameter, ...] = ()
    """In the order by which DDP's errors number them."""

    def numbered(self, numbers: Iterable[int]) -> list[Parameter]:
        return [self.parameters[number] for number in numbers if number < len(self.parameters)]


@dataclass(frozen=True)
class Rank:
    number: int
    world: int = 0
    """How many there are; 0 if that is not known."""
    started: float = 0.0
    calling: str = ""
    """The function of `torch.distributed` that it was in."""
    collectives: tuple[Collective, ...] = ()
    """Its latest, oldest first."""
    replica: Replica | None = None
    ended: bool = False
    """It ran to its end."""


@dataclass(frozen=True)
class RankState:
    rank: Rank
    failure: Failure
