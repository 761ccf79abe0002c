"""Turns a request to stop into one `KeyboardInterrupt`."""

import signal
import time

CLEAN_UP_SECONDS = 20.0


def interrupt_once() -> None:
    """The first signal stops the work; later ones must not stop the saving and the cleaning up."""
    first = -CLEAN_UP_SECONDS

    def interrupt(number: int, frame: object) -> None:
        nonlocal first
        if time.monotonic() - first > CLEAN_UP_SECONDS:  # or the first was swallowed, as in a `__del__`
            first = time.monotonic()
            raise KeyboardInterrupt(number)

    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        number = getattr(signal, name, None)
        if number is not None and signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, interrupt)
