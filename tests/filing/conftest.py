import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest


@pytest.fixture
def tool():
    """Runs the command line in a process of its own."""

    def run(*args, env=None, cwd=None):
        command = [sys.executable, "-m", "shapebisect", *map(str, args)]
        variables = {**os.environ, **(env or {})}
        return subprocess.run(command, capture_output=True, text=True, env=variables, cwd=cwd, timeout=300)

    return run


class BareEnvironment:
    """A real virtual environment with neither pip nor torch."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder = folder
        self.python = folder / "bin" / "python"
        self.site = Path(folder, "lib", f"python{sysconfig.get_python_version()}", "site-packages")

    def write(self, name, text):
        path = self.site / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def register(self, name, version, *headers, files=()):
        info = f"{name.replace('-', '_')}-{version}.dist-info"
        self.write(f"{info}/METADATA", "\n".join([f"Name: {name}", f"Version: {version}", *headers, ""]))
        self.write(f"{info}/RECORD", "".join(f"{file},,\n" for file in files))

    def add_torch(self, source="", version="2.4.0+cpu", cuda=None):
        self.write("torch/version.py", f"__version__ = {version!r}\ndebug = False\ncuda: str = {cuda!r}\n")
        self.write("torch/__init__.py", f"from .version import __version__\n{source}")
        self.register("torch", version)


@pytest.fixture
def bare(tmp_path):
    return BareEnvironment(tmp_path / "venv")


@pytest.fixture
def result_folder(tmp_path):
    def make(source, error="RuntimeError", message="", kind="exception", issue=None):
        folder = tmp_path / "result"
        folder.mkdir()
        (folder / "repro.py").write_text(source)
        failure = {"kind": kind, "phase": "forward", "error": error, "message": message}
        (folder / "report.json").write_text(
            json.dumps({"schema": 1, "status": "reduced", "failure": failure})
        )
        if issue is not None:
            (folder / "issue.md").write_bytes(issue.encode())
        return folder

    return make
