"""Live progress on a terminal, and plain lines anywhere else."""

import sys
import time

from rich.console import Console
from rich.live import Live
from rich.text import Text

from shapebisect.report.markdown import one_line

QUIET_SECONDS = 10.0
"""Without a terminal, the longest that a log goes without a line while candidates run."""


class Progress:
    def __init__(self) -> None:
        self.console = Console(stderr=True, highlight=False)
        self._live: Live | None = None
        self._stage: str | None = None
        self._candidates, self._left = 0, ""
        self._began = self._last_line = time.monotonic()

    def __rich__(self) -> Text:
        parts = [self._left and f"{self._left} left", f"{self._candidates} candidates"]
        seconds = f"{time.monotonic() - self._began:.0f} s"
        return Text.assemble((f"{self._stage}: ", "bold"), ", ".join(filter(None, [*parts, seconds])))

    def stage(self, name: str | None) -> None:
        if name == self._stage:
            return
        if self._live is not None:
            self._live.stop()
            self._live = None
        self._stage = name
        if name is not None and self.console.is_terminal and not self.console.is_dumb_terminal:
            self._live = Live(
                self, console=self.console, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._live.start()
        elif name is not None:
            self.say(name)

    def progress(self, *, candidates: int | None = None, left: str | None = None) -> None:
        self._candidates, self._left = candidates or self._candidates, left or self._left
        if self._live is None and self._stage and time.monotonic() - self._last_line > QUIET_SECONDS:
            self.say(self.__rich__().plain)

    def say(self, text: str) -> None:
        self._last_line = time.monotonic()
        self.console.print(Text.assemble(("shapebisect: ", "dim"), one_line(text)), soft_wrap=True)

    def ask(self, question: str) -> bool | None:
        if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            return None
        try:
            return self.console.input(Text(f"{one_line(question)} [y/N] ")).strip().lower() in ("y", "yes")
        except (EOFError, UnicodeDecodeError):
            return False
