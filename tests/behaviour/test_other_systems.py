"""The branches for Windows and macOS, forced."""

import json
import nturl2path
import os
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest

from shapebisect.model.launch import Launch
from shapebisect.model.outcome import Program
from shapebisect.probe.places import Places
from shapebisect.target.processes import Guarded
from shapebisect.target.record import Recorder
from shapebisect.target.run import tracebacks
from shapebisect.target.run.fresh import run_fresh

PYTHON = Path(sys.executable)
ACCESS_VIOLATION = 0xC0000005


def guarded(folder, source):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return Guarded([sys.executable, "-c", source], folder=folder / "none", cwd=folder, env={}, **streams)


def test_without_signals_a_hang_still_names_its_line_and_an_error_its_own_frames(monkeypatch):
    monkeypatch.delattr(os, "killpg")
    hang = run_fresh(PYTHON, Program("x = 1\nwhile True: pass\n"), 1)
    assert (hang.status, hang.lines) == ("timeout", (2,))
    error = run_fresh(PYTHON, Program("assert __file__.endswith('repro.py')\n{}[1]\n"), 60)
    assert (error.error, error.lines) == ("KeyError", (2,))
    assert "<string>" not in error.traceback


def test_a_message_survives_pipes_in_a_local_code_page(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert run_fresh(PYTHON, Program("raise ValueError('größe 形状')"), 60).message == "größe 形状"


def test_an_access_violation_is_a_crash(tmp_path, monkeypatch):
    assert tracebacks.ended(ACCESS_VIOLATION, "", 0).error == "SIGSEGV"

    class Crashing(subprocess.Popen):
        def poll(self):
            if super().poll() is not None:
                self.returncode = ACCESS_VIOLATION
            return self.returncode

    monkeypatch.setattr(subprocess, "Popen", Crashing)
    (tmp_path / "train.py").touch()
    (tmp_path / "scratch").mkdir()
    launch = Launch("script", "train.py", (), PYTHON, tmp_path)
    failure = Recorder(launch, tmp_path / "scratch", {}).run().failure
    assert (failure.kind, failure.error) == ("signal", "SIGSEGV")


def test_a_cancelled_child_gets_ctrl_break_which_it_can_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(signal, "CTRL_BREAK_EVENT", signal.SIGUSR1, raising=False)
    child = guarded(
        tmp_path,
        "import signal, time\n"
        "signal.SIGBREAK = signal.SIGUSR1\n"
        "from shapebisect.cli.signals import interrupt_once\n"
        "interrupt_once()\n"
        "try: print(flush=True); time.sleep(600)\n"
        "except KeyboardInterrupt: print('saved')\n",
    )
    child.process.stdout.readline()
    child.ask_to_stop()
    assert child.process.communicate(timeout=60)[0] == b"saved\n"
    assert child.end() == 0


@pytest.mark.skipif(os.name != "posix", reason="only POSIX has a shell to go through")
def test_no_shell_stands_between_the_tool_and_an_interpreter(tmp_path, monkeypatch):
    """macOS takes `DYLD_*` away from its shell. Any shell shows itself by setting `PWD`."""
    monkeypatch.delenv("PWD", raising=False)
    child = guarded(tmp_path, "import time; print(flush=True); time.sleep(600)")
    child.process.stdout.readline()
    variables = psutil.Process(child.process.pid).environ()
    child.end()
    child.process.stdout.close()
    assert "PWD" not in variables


def test_an_editable_install_on_a_drive_is_found(monkeypatch, tmp_path):
    record = tmp_path / "trainer-1.dist-info" / "direct_url.json"
    record.parent.mkdir()
    record.write_text(json.dumps({"url": "file:///C:/my%20work/trainer", "dir_info": {"editable": True}}))
    monkeypatch.syspath_prepend(tmp_path)
    with monkeypatch.context() as patched:
        patched.setattr(urllib.request, "url2pathname", nturl2path.url2pathname)
        patched.setattr(os.path, "realpath", str)
        roots = Places(str(tmp_path), None, []).roots
    assert r"C:\my work\trainer" in roots


def test_autocast_on_mps_is_recorded(lab):
    capture = lab.record("""
        torch.set_autocast_enabled("mps", True)  # torch.autocast refuses where there is no such device
        torch.ones(2) @ torch.ones(3)
    """)
    assert [region.args for region in capture.trace.raiser.regions] == [("mps",)]


def test_the_reference_asks_no_device_for_float64_and_ignores_the_default_device(lab):
    outcome = lab.run("""if True:
        import torch
        from torch.utils._python_dispatch import TorchDispatchMode
        from shapebisect.probe.tracer.reference import exact

        class Calls(TorchDispatchMode):
            def __torch_dispatch__(self, func, types, args=(), kwargs=None):
                result = func(*args, **(kwargs or {}))
                assert result.dtype is not torch.float64 or args[0] is not given
                return result

        given = torch.ones(3)
        torch.set_default_device("meta")
        with Calls():
            wide = exact(given)
        assert (wide.device.type, wide.dtype, wide.tolist()) == ("cpu", torch.float64, [1, 1, 1])
    """)
    assert outcome.status == "passed", outcome
