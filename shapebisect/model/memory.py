"""What held the memory when it ran out. All sizes are in bytes."""

from dataclasses import dataclass

from shapebisect.model.failure import Place

LEAST_ITEMS_OF_A_HOARD = 8


@dataclass(frozen=True)
class Holder:
    """A variable or an attribute."""

    name: str
    owner: str
    """The class of the object whose attribute it is; nothing for a variable."""
    kind: str
    count: int
    """Of the tensors in it."""
    own: int
    saved: int
    """What autograd saved for their graphs."""

    @property
    def size(self) -> int:
        return self.own + self.saved

    @property
    def is_hoard(self) -> bool:
        return self.count >= LEAST_ITEMS_OF_A_HOARD


@dataclass(frozen=True)
class Memory:
    by_purpose: tuple[tuple[str, int], ...]
    by_line: tuple[tuple[Place, int], ...]
    holders: tuple[Holder, ...]
    """All three are in order of size, the largest first."""
    growth: tuple[tuple[int, int], ...]
    """Some steps, each with the memory in use at its start."""
    in_use: int = 0
    reserved: int = 0
    """By torch's allocator for a device, used or not."""

    @property
    def total(self) -> int:
        return sum(size for _, size in self.by_purpose)

    @property
    def chief_holder(self) -> Holder | None:
        """The one that has most of the memory."""
        return next((it for it in self.holders if 2 * it.size > self.total), None)

    @property
    def growth_a_step(self) -> int:
        """Nothing unless it rose between each of the last samples, and by a good part of the total."""
        if len(self.growth) < 3:
            return 0
        (first, least), (_, between), (last, most) = self.growth[-3:]
        is_growing = least < between < most and 5 * (most - least) > self.total and first < last
        return (most - least) // (last - first) if is_growing else 0
