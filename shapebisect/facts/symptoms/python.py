"""What a message says about Python's own objects, and calls that are given the wrong ones."""

import re

from shapebisect.facts.symptoms.message import Message


class OfPython(Message):
    @property
    def absent_module(self) -> str:
        return self._quotes(r"\ANo module named '([^'.]+)'\Z")

    @property
    def absent_file(self) -> str:
        return self._quotes(r"No such file or directory: '(.+)'\Z")

    @property
    def object_without_attribute(self) -> str:
        """The type of the object that lacks an attribute."""
        return self._quotes(r"\A'([\w.]+)' object has no attribute")

    @property
    def wrong_kind_of_object(self) -> bool:
        """Whether an attribute was asked of a plain value, which then is no misspelling."""
        plain = r"NoneType|tuple|list|dict|str|int|float|bool|numpy\..+|torch\.(Size|device|return_types.+)"
        return bool(re.fullmatch(plain, self.object_without_attribute)) or self.function_taken_for_value

    @property
    def function_taken_for_value(self) -> bool:
        return self.object_without_attribute in ("function", "method", "builtin_function_or_method")

    def names_type(self, name: str) -> bool:
        """Whether it objects to a value of this type."""
        return self._says(rf"(?:'|\bnot |\bgot \(?|\bfound )(?:[\w.]+\.)?{re.escape(name)}\b")

    @property
    def unpacking_failed(self) -> bool:
        return self._says("values to unpack|cannot unpack")

    @property
    def tensor_taken_for_truth(self) -> bool:
        return self._says("Boolean value of Tensor with more than one")

    @property
    def class_given_for_module(self) -> str:
        return self._quotes(r"torch\.nn\.[\w.]+\.(\w+) is not a Module subclass")

    @property
    def uncallable_type(self) -> str:
        return self._quotes(r"'([\w.]+)' object is not callable")

    @property
    def list_given_for_module(self) -> bool:
        return self._says(r"\A(list|tuple) is not a Module subclass")

    @property
    def tensor_taken_for_number(self) -> bool:
        return self._says("only (one element tensors|integer tensors of a single element) can be converted")

    @property
    def strides_are_negative(self) -> bool:
        return self._says("stride in the given numpy array is negative")

    @property
    def holds_objects(self) -> bool:
        return self._says(r"can't convert np\.ndarray of type numpy\.object_")

    @property
    def parts_do_not_add_up(self) -> bool:
        return self._says("Sum of input lengths does not equal")

    @property
    def has_no_samples(self) -> bool:
        return self._says("num_samples should be a positive integer value, but got num_samples=0")

    @property
    def names_a_model_output(self) -> bool:
        return self._says(r"\b[A-Z]\w+Output\w*\b")

    @property
    def path_given_for_state(self) -> bool:
        return self._says(r"Expected state_dict to be dict-like, got <class '(str|pathlib\.)")

    @property
    def wants_a_multiple(self) -> bool:
        return self._says("divisible|multiple of")

    @property
    def class_weights_differ(self) -> bool:
        return self._says("weight tensor should be defined either for all")

    @property
    def mentions_none(self) -> bool:
        return self._says("NoneType")

    @property
    def module_not_initialised(self) -> bool:
        return self._says(r"before Module\.__init__\(\) call")

    @property
    def class_without_forward(self) -> str:
        return self._quotes(r'Module \[(\w+)\] is missing the required "forward" function')
