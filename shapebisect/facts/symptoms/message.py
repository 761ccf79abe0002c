"""An error's message, and the ways to ask it something."""

import re
from dataclasses import dataclass
from functools import cached_property

from shapebisect.model.failure import headline
from shapebisect.model.value import Shape


@dataclass(frozen=True)
class Message:
    message: str

    @cached_property
    def headline(self) -> str:
        return headline(self.message)

    def _says(self, pattern: str) -> bool:
        return re.search(pattern, self.headline) is not None

    def _quotes(self, pattern: str) -> str:
        found = re.search(pattern, self.headline)
        return found[1] if found else ""


def shape_in(text: str) -> Shape:
    return tuple(int(size) for size in re.findall(r"\d+", text))
