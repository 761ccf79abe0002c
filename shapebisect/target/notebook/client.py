"""Talks to a kernel that was started elsewhere, through nbclient."""

import ast
import asyncio
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from queue import Empty
from typing import Any, TypeVar

from jupyter_client.asynchronous.client import AsyncKernelClient
from nbclient import NotebookClient
from nbformat import NotebookNode, from_dict

from shapebisect.model.errors import UserError

T = TypeVar("T")

_RUN = "__import__('sys').modules['_shapebisect_probe.notebook.kernel'].run"
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_CAPTURES = re.compile(r"\A(?:\s*%%.*\n)*\s*%%capture\b")
_POLL_SECONDS = 0.02
_START_SECONDS = 120
_SHUTDOWN_SECONDS = 5
_INTERRUPT_SECONDS = 3


class _Channels(AsyncKernelClient):
    async def is_alive(self) -> bool:
        # `Client` watches the process. A heartbeat would take a stalled machine for a dead kernel.
        return True


class _Cells(NotebookClient):
    """Shows output as it comes, and keeps none."""

    client: "Client"
    showed_error = False

    def output(self, outs: list[NotebookNode], msg: dict[str, Any], *_: Any, **__: Any) -> None:
        content = msg["content"]
        if msg["msg_type"] == "error":
            self.showed_error = True
            if content["traceback"]:
                self.client.say(
                    _COLOURS.sub("", "\n".join(line.rstrip("\n") for line in content["traceback"]))
                )
        # The kernel writes its streams to the descriptors itself.
        elif text := content.get("data", {}).get("text/plain"):
            self.client.say(str(text), self.client.stdout)


class Client:
    """Its calls raise `ProcessLookupError` as soon as the kernel has died."""

    def __init__(
        self, process: "subprocess.Popen[bytes]", connection: Path, stdout: int, stderr: int
    ) -> None:
        self.process = process
        self.stdout = stdout
        self._stderr = stderr
        self._connection = connection
        self._channels = _Channels()
        self._replies: list[dict[str, Any]] = []
        self._cells = _Cells(
            from_dict({"metadata": {}, "cells": [None]}),  # type: ignore[no-untyped-call]
            allow_errors=True,
            record_timing=False,
            store_widget_state=False,
            on_cell_executed=lambda execute_reply, **_: self._replies.append(execute_reply["content"]),
        )
        self._cells.client, self._cells.kc = self, self._channels

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        try:
            try:
                await self._while_alive(self._connect(), _after(_START_SECONDS))
            except ProcessLookupError:
                status = self.process.returncode
                raise UserError(
                    f"the kernel did not start (exit code {status}); its output says why"
                ) from None
            except TimeoutError:
                raise UserError(f"the kernel did not start within {_START_SECONDS} seconds") from None
            yield
        finally:
            self._channels.context.destroy(linger=0)

    async def run(self, source: str, timeout: float | None, stuck: Callable[[], bool]) -> str:
        """How the cell ended: `ok`, `raised`, `exited`, `timed out` or `stuck`."""
        late = _after(timeout)
        cell = from_dict({"cell_type": "code", "source": source, "metadata": {}})  # type: ignore[no-untyped-call]
        self._cells.showed_error = False
        try:
            await self._while_alive(self._cells.async_execute_cell(cell, 0), lambda: late() or stuck())
        except TimeoutError:
            return "timed out" if late() else "stuck"
        reply = self._replies.pop()
        # `%%capture` shows an error of its body, and then reports success.
        if reply["status"] != "ok" or (self._cells.showed_error and _CAPTURES.match(source)):
            return "raised"
        payloads = reply.get("payload") or ()
        exits = any(item.get("source") == "ask_exit" and not item.get("keepkernel") for item in payloads)
        return "exited" if exits else "ok"

    async def ask(self, call: str, timeout: float | None = None) -> Any:
        """Call a method of the probe's `Run`, without a trace in the kernel's history or namespace."""
        # Printed as bytes, which no display formatter of the notebook's is likely to change.
        expression = f"__import__('json').dumps({_RUN}.{call}).encode()"
        request = self._channels.execute("", silent=True, user_expressions={"answer": expression}, reply=True)
        answer = (await self._while_alive(request, _after(timeout)))["content"]["user_expressions"]["answer"]
        if answer["status"] != "ok":
            raise RuntimeError(f"the recorder failed in the kernel: {answer['ename']}: {answer['evalue']}")
        return json.loads(ast.literal_eval(answer["data"]["text/plain"]))

    async def interrupt(self, key: str) -> int:
        """Interrupt the running cell, and return the line that it was on; 0 if it does not say."""
        with contextlib.suppress(ProcessLookupError, TimeoutError):
            if sys.platform != "win32":
                os.killpg(self.process.pid, signal.SIGINT)
                return int(await self.ask(f"interrupted_at({key!r})", _INTERRUPT_SECONDS))
        return 0

    async def shut_down(self) -> None:
        """Let the kernel end as it does under Jupyter, so that the notebook's open files are flushed."""
        self._channels.shutdown()
        with contextlib.suppress(ProcessLookupError):
            await self._while_alive(asyncio.sleep(_SHUTDOWN_SECONDS), _after(None))

    def say(self, text: str, descriptor: int | None = None) -> None:
        with (
            contextlib.suppress(BrokenPipeError),
            open(descriptor or self._stderr, "wb", closefd=False) as out,
        ):
            out.write(f"{text}\n".encode(errors="backslashreplace"))

    async def _connect(self) -> None:
        # The kernel picks its own addresses, so that jobs side by side cannot race for them.
        while True:
            with contextlib.suppress(OSError, ValueError):
                self._channels.load_connection_info(json.loads(self._connection.read_bytes()))
                break
            await asyncio.sleep(_POLL_SECONDS)
        self._channels.allow_stdin = False
        self._channels.start_channels(stdin=False, hb=False)
        # Output is lost until the subscription stands, and only a message that arrives shows that it does.
        while True:
            await self._channels.kernel_info(reply=True)
            with contextlib.suppress(Empty):
                await self._channels.get_iopub_msg(timeout=0.1)
                return

    async def _while_alive(self, work: Awaitable[T], overdue: Callable[[], bool]) -> T:
        task = asyncio.ensure_future(work)
        try:
            while True:
                await asyncio.wait([task], timeout=_POLL_SECONDS)
                if task.done():
                    return task.result()
                if self.process.poll() is not None:
                    raise ProcessLookupError
                if overdue():
                    raise TimeoutError
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)


def _after(seconds: float | None) -> Callable[[], bool]:
    """Says whether that much time has passed since this call."""
    start = time.monotonic()
    return lambda: seconds is not None and time.monotonic() - start >= seconds
