"""What a message says about backends, devices and compilers."""

import re

from shapebisect.facts.symptoms.message import Message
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


class OfLibraries(Message):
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
