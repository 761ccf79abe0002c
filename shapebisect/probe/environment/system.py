"""The operating system, compilers, processor and GPUs."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time

COMMAND_SECONDS = 10.0

_COMMANDS = {
    "gcc": ["gcc", "--version"],
    "clang": ["clang", "--version"],
    "cmake": ["cmake", "--version"],
    "nvcc": ["nvcc", "--version"],
    "gpus": ["nvidia-smi", "--query-gpu=index,name,driver_version", "--format=csv,noheader"],
}
# The features that decide which CPU kernel runs.
_VECTOR_FLAG = re.compile(r"avx2|avx512(f|_bf16|_fp16|_vnni)|amx_\w+|asimd|sve2?|bf16")


def system_facts() -> tuple[dict[str, str | None], list[str]]:
    """The fields of `System`, and a sentence for each command that did not answer."""
    commands = dict(_COMMANDS)
    if sys.platform == "darwin":
        commands["cpu"] = ["sysctl", "-n", "machdep.cpu.brand_string"]
    said, problems = run_commands(commands, COMMAND_SECONDS)
    gpus = re.findall(r"^(\d+), (.+), (\S+)$", said.get("gpus", ""), re.M)
    bits = sys.maxsize.bit_length() + 1
    facts = {
        "os": f"{_os_name()} ({platform.machine()})",
        "gcc": _first(r"gcc (.*)", said.get("gcc", "")),
        "clang": _first(r"clang version (.*)", said.get("clang", "")),
        "cmake": _first(r"cmake (.*)", said.get("cmake", "")),
        "libc": "-".join(platform.libc_ver()).strip("-") if sys.platform == "linux" else "N/A",
        "python": f"{' '.join(sys.version.splitlines())} ({bits}-bit runtime)",
        "platform": platform.platform(),
        "nvcc": _first(r"release .+ V(.*)", said.get("nvcc", "")),
        "gpus": "\n".join(f"GPU {index}: {name}" for index, name, _ in gpus) or None,
        "driver": gpus[0][2] if gpus else None,
        "cpu": _cpu(said.get("cpu", "").strip()),
    }
    return facts, problems


def run_commands(commands: dict[str, list[str]], seconds: float) -> tuple[dict[str, str], list[str]]:
    """Run side by side those that exist. Gives what each printed if it succeeded, and who timed out."""
    said, problems, running = {}, [], []
    deadline = time.monotonic() + seconds
    with contextlib.ExitStack() as stack:
        for name, command in commands.items():
            program = shutil.which(command[0])
            if program:
                # Not a pipe: a grandchild that held it open would outlast the timeout.
                output = stack.enter_context(tempfile.TemporaryFile())
                with contextlib.suppress(OSError):
                    process = subprocess.Popen(
                        [program, *command[1:]],
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=subprocess.DEVNULL,
                    )
                    running.append((name, process, output))
        for name, process, output in running:
            try:
                if process.wait(max(0.0, deadline - time.monotonic())) == 0:
                    output.seek(0)
                    said[name] = output.read(1 << 16).decode(errors="replace").replace("\r", "")
            except subprocess.TimeoutExpired:
                process.kill()
                # nvidia-smi can be stuck in its driver, where no signal ends it.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)
                problems.append(f"{commands[name][0]} did not answer in {seconds:g} s")
    return said, problems


def _os_name() -> str:
    if sys.platform == "darwin":
        return "macOS " + platform.mac_ver()[0]
    if sys.platform == "win32":
        return f"Microsoft Windows {platform.release()} {platform.version()}"
    release = _read("/etc/os-release") or _read("/usr/lib/os-release")
    return _first(r'^PRETTY_NAME="?([^"\n]*)', release) or platform.system()


def _cpu(brand: str) -> str:
    info = _read("/proc/cpuinfo")
    flags = (_first(r"^(?:flags|Features)\s*: (.*)", info) or "").split()
    rows = {
        "Architecture": platform.machine(),
        "Model name": brand or _first(r"^model name\s*: (.*)", info) or platform.processor(),
        "CPU(s)": os.cpu_count(),
        "Flags": " ".join(flag for flag in flags if _VECTOR_FLAG.fullmatch(flag)),
    }
    return "\n".join(f"{label}: {value}" for label, value in rows.items() if value)


def _first(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text, re.M)
    return found.group(1).strip() if found else None


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read(1 << 16)
    except OSError:
        return ""
