"""What a message says about autograd."""

import re

from shapebisect.facts.symptoms.message import Message, shape_in
from shapebisect.model.value import Shape


class OfAutograd(Message):
    @property
    def is_about_grad(self) -> bool:
        return self._says("grad")

    @property
    def saved_tensor_changed(self) -> bool:
        return self._says("modified by an inplace operation")

    @property
    def leaf_changed(self) -> bool:
        return self._says("leaf Variable that requires grad")

    @property
    def elements_share_memory(self) -> bool:
        return self._says("more than one element of the written-to tensor")

    @property
    def graph_freed(self) -> bool:
        return self._says("through the graph a second time")

    @property
    def has_no_graph(self) -> bool:
        return self._says("does not require grad")

    @property
    def needs_scalar(self) -> bool:
        return self._says("only for scalar outputs")

    @property
    def needs_detach(self) -> bool:
        return self._says(r"Can't call numpy\(\) on Tensor that requires grad")

    @property
    def input_unused(self) -> bool:
        return self._says("not have been used in the graph")

    @property
    def raised_after_backward(self) -> bool:
        """Whether the engine or DDP's reducer objects, and not the op whose backward ran last."""
        return self.input_unused or self.is_from_reducer

    @property
    def is_from_reducer(self) -> bool:
        return self._says(r"reducer\.cpp|mark a variable ready only once")

    @property
    def made_in_inference_mode(self) -> bool:
        return self._says("Inference tensors cannot be saved|update to inference tensor outside")

    @property
    def anomaly_detected(self) -> bool:
        return self._says("returned nan values")

    @property
    def kernel_without_derivative(self) -> str:
        return self._quotes(r"derivative for '?(?:aten::)?(\w+)[^']*'? is not implemented")

    @property
    def gradient_index(self) -> int | None:
        """Which of the gradients that a backward returned is not valid."""
        number = self._quotes(r"invalid gradient at index (\d+)")
        return int(number) if number else None

    @property
    def gradient_counts(self) -> tuple[int, int] | None:
        """How many gradients a backward must return, and how many it did, if they differ."""
        found = re.search(r"number of gradients \(expected (\d+), got (\d+)\)", self.headline)
        return (int(found[1]), int(found[2])) if found else None

    @property
    def gradient_shapes(self) -> tuple[Shape, Shape] | None:
        """The shape of a gradient that a backward returned, and the shape that it must have."""
        found = re.search(r"got \[(.*?)\] but expected shape compatible with \[(.*?)\]", self.headline)
        return (shape_in(found[1]), shape_in(found[2])) if found else None

    @property
    def gradchecked_input(self) -> int | None:
        number = self._quotes(r"with respect to input (\d+)")
        return int(number) if number else None
