"""The step as a spreadsheet: each cell is an expression of other cells, and a change overrides a few.

Only what a change reaches is computed again, and it stops where shapes come out as they were.
"""

from __future__ import annotations

import functools
import heapq
import re
from types import CodeType
from typing import Any, Callable, NamedTuple

from .facts import fact_of, signature_of, tensors_in
from .helpers import NAMESPACE
from .watch import Watch

_CELL = re.compile(r"(?<![\w.])_[a-z]\d+\b")
ITSELF = "_s0"
"""In an override: what the cell was before."""
MOST_REMEMBERED_BYTES = 1 << 29


class Slot(NamedTuple):
    value: Any = None
    key: int = 0
    """Equal for values that no op's check of its input could tell apart; 0 for an error."""
    error: tuple[str, str] | None = None
    marks: tuple[str, ...] = ()


@functools.lru_cache(maxsize=None)
def _parsed(text: str) -> tuple[str, tuple[str, ...]]:
    """The text with its cells numbered, so that repeated layers share their results; and those cells."""
    names: dict[str, str] = {}
    template = _CELL.sub(lambda found: names.setdefault(found[0], f"_{len(names)}"), text)
    return template, tuple(names)


@functools.lru_cache(maxsize=None)
def _compiled(template: str) -> CodeType:
    return compile(template, "<replay>", "eval")


class Sheet:
    def __init__(self, plan: dict[str, Any], watch: Watch) -> None:
        self.watch = watch
        self.fault: str = plan["fault"]
        self.later: set[str] = set(plan["later"])
        self.order: list[str] = [name for name, _, _ in plan["cells"]]
        self.position = {name: at for at, name in enumerate(self.order)}
        self.spare: dict[str, str] = plan["spare"]
        self.texts: dict[str, str] = {}
        self.recorded: dict[str, Slot] = {}
        self.users: dict[str, list[int]] = {}
        self.ops: set[str] = set()
        self._keys: dict[Any, int] = {}
        self._remembered: dict[Any, Slot] = {}
        self._remembered_bytes = 0
        for name, texts, expected in plan["cells"]:
            self._add(name, texts, expected)
        watch.is_recorded_run = False

    def _add(self, name: str, texts: list[str], expected: Any) -> None:
        """Of a cell's texts, the first that gives what was recorded, or raises the error."""
        for text in texts:
            slot = self._compute(text, self.recorded.__getitem__)
            if expected is None or _fits(slot, expected):
                break
        self.texts[name], self.recorded[name] = text, slot
        if isinstance(expected, (list, str)) and slot.error is None:
            self.ops.add(name)
        for used in _parsed(text)[1]:
            self.users.setdefault(used, []).append(self.position[name])

    def _compute(self, text: str, slot_of: Callable[[str], Slot]) -> Slot:
        template, names = _parsed(text)
        slots = [slot_of(name) for name in names]
        for slot in slots:
            if slot.error is not None:
                return Slot(error=slot.error)
        if template == "_0":
            return Slot(slots[0].value, slots[0].key)
        question = (template, *(slot.key for slot in slots))
        if question not in self._remembered:
            self._remember(question, self._evaluate(question, [slot.value for slot in slots]))
        return self._remembered[question]

    def _evaluate(self, question: tuple[Any, ...], values: list[Any]) -> Slot:
        self.watch.marks.clear()
        try:
            value = eval(_compiled(question[0]), NAMESPACE, {f"_{at}": it for at, it in enumerate(values)})
            marks = tuple(self.watch.marks)
            signature = signature_of(value, question)
        except Exception as error:
            return Slot(error=(type(error).__name__, str(error)[:2000]))
        return Slot(value, self._keys.setdefault(signature, len(self._keys) + 1), None, marks)

    def _remember(self, question: tuple[Any, ...], slot: Slot) -> None:
        self._remembered_bytes += sum(4 * tensor.numel() for tensor in tensors_in(slot.value))
        if self._remembered_bytes > MOST_REMEMBERED_BYTES:
            self._remembered.clear()
            self._remembered_bytes = 0
        self._remembered[question] = slot

    def as_recorded(self, with_facts: bool) -> dict[str, Any]:
        answer: dict[str, Any] = {"error": self.recorded[self.fault].error}
        if with_facts:
            answer["facts"] = {name: fact_of(it.value) for name, it in self.recorded.items() if not it.error}
            answer["marks"] = {name: it.marks for name, it in self.recorded.items() if it.marks}
            answer["uses"] = {name: _parsed(text)[1] for name, text in self.texts.items()}
        return answer

    def with_change(self, overrides: dict[str, str]) -> dict[str, Any] | None:
        """What comes out differently. None if the failure stays, or an op that had passed now fails."""
        changed: dict[str, Slot] = {}
        marks: dict[str, tuple[str, ...]] = {}

        def slot_of(name: str) -> Slot:
            if name in self.spare and name not in changed:
                changed[name] = self._compute(self.spare[name], slot_of)
            return changed[name] if name in changed else self.recorded[name]

        queued = {self.position[name] for name in overrides}
        queue = sorted(queued)
        last = self.position[self.fault]
        while queue:
            name = self.order[heapq.heappop(queue)]
            if self.position[name] > last and self.fault not in changed:
                return None
            text = overrides.get(name, ITSELF).replace(ITSELF, f"({self.texts[name]})")
            slot = self._compute(text if name in overrides else self.texts[name], slot_of)
            if slot.error is not None and (name in self.ops or name == self.fault):
                return None
            if slot.marks != self.recorded[name].marks:
                marks[name] = slot.marks
            if slot.key != self.recorded[name].key:
                changed[name] = slot
                for user in self.users.get(name, ()):
                    if user not in queued:
                        queued.add(user)
                        heapq.heappush(queue, user)
        if self.fault not in changed:
            return None
        return self._effect({name: it for name, it in changed.items() if name not in self.spare}, marks)

    def _effect(self, changed: dict[str, Slot], marks: dict[str, tuple[str, ...]]) -> dict[str, Any]:
        return {
            "facts": {name: fact_of(it.value) for name, it in changed.items() if it.error is None},
            "marks": marks,
            "runs": [name for name in self.later if changed.get(name, self.recorded[name]).error is None],
        }


def _fits(slot: Slot, expected: list[list[Any]] | str | int) -> bool:
    if slot.error is not None:
        return slot.error[0] == expected
    if isinstance(expected, int):
        return not isinstance(slot.value, int) or slot.value == expected
    found = list(tensors_in(slot.value))
    return len(found) == len(expected) and all(_is_like(it, *was) for it, was in zip(found, expected))


def _is_like(tensor: Any, shape: list[int], dtype: str, highest: int | None) -> bool:
    if fact_of(tensor) != {"shape": tuple(shape), "dtype": dtype}:
        return False
    return highest is None or bool(tensor.max() >= highest)
