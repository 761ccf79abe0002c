"""What a message says about sizes, types and values."""

import re
from functools import cached_property

from shapebisect.facts.symptoms.message import Message, shape_in
from shapebisect.model.value import Shape


class OfTensors(Message):
    @cached_property
    def numbers(self) -> set[int]:
        return {int(number) for number in re.findall(r"(?<![\d.])\d+(?![\d.]\d)", self.headline)}

    @cached_property
    def shapes(self) -> list[Shape]:
        """Each list of sizes that is spelled out, such as `[8, 3]`."""
        return [shape_in(text) for text in re.findall(r"\[([\d, ]*)\]", self.headline)]

    @property
    def ragged_sizes(self) -> list[str]:
        """The distinct sizes such as `j1`, which stand for the offsets of a jagged tensor."""
        return list(dict.fromkeys(re.findall(r"(?<=, )j\d+\b", self.headline)))

    def names(self, word: str) -> bool:
        return self._says(rf"\b{re.escape(word)}\b")

    @property
    def is_about_sizes(self) -> bool:
        return bool(self.numbers) and self._says(r"(?i)size|shape|dim|channel")

    @property
    def names_a_rank(self) -> bool:
        return self._says(r"\b\dD (input|tensor|target)")

    @property
    def is_about_dtypes(self) -> bool:
        return self._says(r"(?i)type|float|double|long|half|\bint\b|bool|byte")

    @property
    def names_dtypes(self) -> bool:
        return self._says(
            r"(?i)dtype|scalar type|float|double|\blong\b|half|\bint\d*\b|\bbool|\bbyte|integral"
        )

    @property
    def dtypes_differ(self) -> bool:
        return self._says(r"(?i)same (d|scalar )?type")

    @property
    def cites_the_tracker(self) -> bool:
        return re.search(r"github\.com/pytorch/pytorch/(issues|pull)/\d", self.message) is not None

    @property
    def is_about_nan(self) -> bool:
        return self._says(r"(?i)\bnan\b|between 0 and 1|non-finite|not finite")

    @property
    def is_about_arguments(self) -> bool:
        return self._says(r"argument|must be Tensor|[Ee]xpected .* (but|to be)")

    @property
    def view_failed(self) -> bool:
        return self._says("view size is not compatible")

    @property
    def is_about_range(self) -> bool:
        return self._says(r"range|bound|smaller|negative")

    @property
    def is_about_values(self) -> bool:
        return self._says(
            r"(?i)zero|singular|positive|distribution|greater than|constraint|full rank|between"
        )

    @property
    def is_about_devices(self) -> bool:
        return self._says(r"same device|on the expected device|weight type \(.*\) should be the same")

    @property
    def wants_tensor_for_number(self) -> bool:
        return self._says(r"Tensor.*\b(int|float)\b")

    @property
    def advised_keywords(self) -> list[tuple[str, bool | str]]:
        """The keyword arguments that the message recommends."""
        flags = re.findall(r"(\w+)=(True|False)", self.message)
        words = re.findall(r"'(\w+)' (\w+) flag", self.message)
        return [*((key, value == "True") for key, value in flags), *((key, value) for value, key in words)]
