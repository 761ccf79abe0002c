"""What an error's message says. Nothing else reads one: when PyTorch rewords a message, mend it here."""

import re
from dataclasses import dataclass
from functools import cached_property

from shapebisect.model.failure import headline
from shapebisect.model.value import Shape
from shapebisect.probe.protocol import OUT_OF_DEVICE_MEMORY, OUT_OF_HOST_MEMORY

_REFUSAL = (
    r"too large|too big|cannot exceed|not (yet )?implemented|Could not run '|does not currently support"
    r"|not yet supported|does not have a deterministic implementation"
)
_ORDINARY_DTYPE = r"not implemented for '?(Bool|Byte|Char|Short|Int|Long|Float|Double)\b"
_FROM_A_BACKEND = (
    r"MKL|DFTI|DNNL|could not (create|execute) a primitive|CUFFT_|illegal memory access|map::at|vector::"
    r"|_STATUS_(INTERNAL|EXECUTION|BAD_PARAM|NOT_SUPPORTED)|invalid configuration argument|bad_optional"
    r"|[Pp]lease (report|file|open) (a|an) (bug|issue)|(CUDA|HIP) error: invalid argument|\bat::\w+::\w"
)
_LATE = (
    r"device-side assert|illegal memory access|illegal instruction|misaligned address|launch failure"
    r"|not supported on global/shared address space|HSA_STATUS_ERROR_EXCEPTION"
)
_AFTER_A_FAILED_KERNEL = (
    r"(BLAS|DNN)_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR|NOT_INITIALIZED|MAPPING_ERROR|ALLOC)"
)


@dataclass(frozen=True)
class ShapeClash:
    """An entry of a state dict that the model holds in another shape."""

    key: str
    saved: Shape
    built: Shape


@dataclass(frozen=True)
class Symptoms:
    message: str

    @cached_property
    def headline(self) -> str:
        return headline(self.message)

    def _says(self, pattern: str) -> bool:
        return re.search(pattern, self.headline) is not None

    def _quotes(self, pattern: str) -> str:
        found = re.search(pattern, self.headline)
        return found[1] if found else ""

    # Sizes, types and values

    @cached_property
    def numbers(self) -> set[int]:
        return {int(number) for number in re.findall(r"(?<![\d.])\d+(?![\d.]\d)", self.headline)}

    @cached_property
    def shapes(self) -> list[Shape]:
        """Each list of sizes that is spelled out, such as `[8, 3]`."""
        return [_shape(text) for text in re.findall(r"\[([\d, ]*)\]", self.headline)]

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

    # Autograd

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
        return (_shape(found[1]), _shape(found[2])) if found else None

    @property
    def gradchecked_input(self) -> int | None:
        number = self._quotes(r"with respect to input (\d+)")
        return int(number) if number else None

    # Optimizers and state dicts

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
        return [ShapeClash(key, _shape(saved), _shape(built)) for key, saved, built in found]

    @property
    def loading_into(self) -> str:
        """The class of the module whose `load_state_dict` failed."""
        return self._quotes(r"in loading state_dict for (\w+)")

    # Python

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

    # Libraries

    @property
    def is_from_a_transport(self) -> bool:
        return self._says(r"gloo/transport|NCCL|Watchdog caught collective")

    @property
    def timed_out(self) -> bool:
        return self._says(r"Timed out waiting|operation timeout")

    @property
    def mixes_dtensors(self) -> bool:
        return self._says(r"mixed torch\.Tensor and DTensor")

    @property
    def unused_parameters(self) -> list[int]:
        """As `DistributedDataParallel` numbers them."""
        found = re.search(r"indices which did not receive grad for rank \d+:([ \d]+)", self.message)
        return [int(number) for number in found[1].split()] if found else []

    @property
    def launchers_variable(self) -> str:
        """The one that is missed, as a `KeyError` or torch's own check words it."""
        return self._quotes(r"(?:^'|environment variable )(LOCAL_RANK|RANK|WORLD_SIZE)(?:'$| expected)")

    @property
    def is_internal_assert(self) -> bool:
        return self._says("INTERNAL ASSERT FAILED")

    @property
    def leaked_from_backend(self) -> bool:
        return self._says(_FROM_A_BACKEND) and not self._says("n't support")  # that is a known limit

    @property
    def is_refusal(self) -> bool:
        """Whether the op turns down an input that is valid. An integer where a float belongs is not."""
        return self._says(_REFUSAL) and not self._says(_ORDINARY_DTYPE)

    @property
    def lacks_complex_kernel(self) -> bool:
        return self._says(r"not implemented for '?Complex")

    @property
    def lacks_narrow_float_kernel(self) -> bool:
        return self._says(r"not implemented for '?(Half|BFloat16|Float8)")

    @property
    def lacks_sparse_kernel(self) -> bool:
        return self._says(r"from the 'Sparse\w+' backend")

    @property
    def is_unsupported(self) -> bool:
        return self._says(r"(?i)(not|n't) support|unsupported|\Aaten\.[\w.]+\Z")

    @property
    def is_out_of_memory(self) -> bool:
        return self._says(OUT_OF_HOST_MEMORY) or self.is_out_of_device_memory

    @property
    def is_out_of_device_memory(self) -> bool:
        return self._says(OUT_OF_DEVICE_MEMORY)

    @property
    def bytes_wanted(self) -> int:
        """By the allocation that failed, if the message says."""
        found = re.search(r"(?i)(?:tried to allocate|buffer size:) ([\d.]+) ([KMGT]?)", self.headline)
        return int(float(found[1]) * 1024 ** " KMGT".index(found[2].upper() or " ")) if found else 0

    @property
    def is_late(self) -> bool:
        """Whether a kernel failed on a device, which any later op may be the one to report."""
        return self._says(_LATE)

    @property
    def may_be_late(self) -> bool:
        """A library that meets a failed kernel's error often reports it as its own."""
        return self.is_late or self._says(_AFTER_A_FAILED_KERNEL)

    @property
    def needs_training_mode(self) -> bool:
        return self._says("RNN backward can only be called in training mode")

    @property
    def graph_output_overwritten(self) -> bool:
        return self._says("output of CUDAGraphs that has been overwritten")

    @property
    def is_from_torchscript(self) -> bool:
        return "TorchScript" in self.message

    @property
    def compiled_frames(self) -> list[tuple[str, int]]:
        """The files and lines that a compiler was reading, outermost first. No traceback holds them."""
        text = self.message if self.is_from_torchscript else self.message.partition("from user code:")[2]
        return [(file, int(line)) for file, line in re.findall(r'File "(.*)", line (\d+), in ', text)]


def _shape(text: str) -> Shape:
    return tuple(int(size) for size in re.findall(r"\d+", text))
