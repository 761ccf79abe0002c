"""What the text of a traceback says about who raised."""

import re
from dataclasses import dataclass
from functools import cached_property

_TRACERS = {"onnx": "torch.onnx.export", "export": "torch.export", "jit": "torch.jit"}


@dataclass(frozen=True)
class Traceback:
    text: str

    @cached_property
    def _last_frame(self) -> str:
        return self.text.rpartition('  File "')[2]

    @property
    def last_package(self) -> str:
        """The installed package in whose code it was raised, if any."""
        found = re.match(r'[^"\n]*(?:site|dist)-packages[/\\](\w+)', self._last_frame)
        return found[1] if found else ""

    @property
    def last_file(self) -> str:
        return self._last_frame.partition('"')[0].replace("\\", "/")

    @property
    def ends_in_a_check(self) -> bool:
        """Whether it was raised on purpose, and not in the machinery of torch's private packages."""
        on_purpose = re.match(
            r".*\n +(raise \w|assert .*[(,]|torch\._check|torch\._assert)", self._last_frame
        )
        return on_purpose is not None and not re.search(r"/torch/_(?!functorch/\w+\.py)\w+/", self.last_file)

    @property
    def tracer(self) -> str:
        """Which of PyTorch's tracers other than `torch.compile` was at work, if any."""
        return next((name for folder, name in _TRACERS.items() if self.passes_through(f"torch/{folder}")), "")

    def passes_through(self, folder: str) -> bool:
        return f"/{folder}/" in self.text.replace("\\", "/")
