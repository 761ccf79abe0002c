"""What a message says about optimizers and state dicts."""

import re
from dataclasses import dataclass

from shapebisect.facts.symptoms.message import Message, shape_in
from shapebisect.model.value import Shape


@dataclass(frozen=True)
class ShapeClash:
    """An entry of a state dict that the model holds in another shape."""

    key: str
    saved: Shape
    built: Shape


class OfState(Message):
    @property
    def has_no_parameters(self) -> bool:
        return self._says("optimizer got an empty parameter list")

    @property
    def optimizes_non_leaf(self) -> bool:
        return self._says("can't optimize a non-leaf Tensor")

    @property
    def missing_keys(self) -> list[str]:
        return self._keys("Missing")

    @property
    def unexpected_keys(self) -> list[str]:
        return self._keys("Unexpected")

    def _keys(self, kind: str) -> list[str]:
        listed = re.search(rf"{kind} key\(s\) in state_dict: (.*)", self.message)
        return re.findall(r'"([^"]*)"', listed[1]) if listed else []

    @property
    def shape_clashes(self) -> list[ShapeClash]:
        pattern = r"size mismatch for (\S+): .*?Size\(\[(.*?)\]\).*?Size\(\[(.*?)\]\)"
        found = re.findall(pattern, self.message)
        return [ShapeClash(key, shape_in(saved), shape_in(built)) for key, saved, built in found]

    @property
    def loading_into(self) -> str:
        """The class of the module whose `load_state_dict` failed."""
        return self._quotes(r"in loading state_dict for (\w+)")
