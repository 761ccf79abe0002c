"""A project folder, and the tool run in it as a user runs it."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import psutil
import pytest

from shapebisect.target.capture_file import read_capture

PATIENCE = 120
TAG = "SHAPEBISECT_TEST_PROJECT"
HOLLOW_TORCH = """
    __version__ = "0.1"
    class Tensor: pass
    class default_generator:
        manual_seed = id
"""


class Project:
    tool = (str(Path(sys.executable).with_name("shapebisect")),)

    def __init__(self, root):
        self.root, self.folder = root, root / "project"
        self.folder.mkdir()
        self.temporary = Path(tempfile.mkdtemp(prefix="behaviour-"))  # short enough for a socket's path
        unwanted = ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "NO_COLOR", "FORCE_COLOR")
        self.env = {key: value for key, value in os.environ.items() if key not in unwanted}
        self.env.update({TAG: str(root), "TMPDIR": str(self.temporary), "OMP_NUM_THREADS": "1"})

    def without_tensors(self):
        """Stand in for torch with a module that takes no time to import."""
        self.write("../site/torch.py", HOLLOW_TORCH)
        self.env["PYTHONPATH"] = str(self.root / "site")
        return self

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return path

    def program(self, name, text):
        path = self.write(name, text)
        path.chmod(0o755)
        return path

    def read(self, name):
        return (self.folder / name).read_text()

    def start(self, *args, command=None, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"cwd": self.folder, "env": self.env, "text": True, **streams, **options}
        return subprocess.Popen([*(command or self.tool), *map(str, args)], start_new_session=True, **options)

    def finish(self, process):
        out, err = process.communicate(timeout=PATIENCE)
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def run(self, *args, **options):
        return self.finish(self.start(*args, **options))

    def python(self, *args, **options):
        return self.run(*args, command=[sys.executable], **options)

    def reduce(self, *args, code=0, **options):
        """The report, once the run has ended with that exit code and left nothing behind."""
        self.last = self.run("reduce", "--out", "out", *args, **options)
        assert self.last.returncode == code, (self.last.stdout, self.last.stderr)
        self.assert_nothing_is_left()
        return self.report()

    def report(self, folder="out"):
        return json.loads(self.read(f"{folder}/report.json"))

    def refusal(self, *args, **options):
        run = self.run(*args, **options)
        assert run.returncode == 2, run.stderr
        (line,) = run.stderr.splitlines()
        assert line.startswith("shapebisect: ")
        self.assert_nothing_is_left()
        return line

    def captures(self):
        return {path: read_capture(path) for path in sorted(self.folder.glob("shapebisect-out/*.capture"))}

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(TAG) == str(self.root):
                    found.append(process)
        return found

    def wait_until(self, condition, seconds=PATIENCE):
        deadline = time.monotonic() + seconds
        while not (value := condition()) and time.monotonic() < deadline:
            time.sleep(0.05)
        return value

    def wait_for(self, name):
        assert self.wait_until((self.folder / name).exists)

    def assert_nothing_is_left(self):
        assert self.wait_until(lambda: not self.processes(), 30), [it.cmdline() for it in self.processes()]
        assert not list(self.temporary.glob("shapebisect-*"))


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    for process in project.processes():
        with contextlib.suppress(psutil.Error):
            process.kill()
    shutil.rmtree(project.temporary, ignore_errors=True)


@pytest.fixture
def plain(project):
    return project.without_tensors()
