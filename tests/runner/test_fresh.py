import shutil
import sys
from pathlib import Path

import pytest

from shapebisect.model.outcome import Program
from shapebisect.target.run.fresh import native_backtrace, run_fresh, start_fresh
from shapebisect.target.run.scratch import can_confine

PYTHON = Path(sys.executable)
SEGFAULT = Program("import ctypes\nctypes.string_at(0)\n")
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and scripts")


@pytest.fixture
def wrapper(tmp_path):
    script = tmp_path / "python"
    script.write_text(f'#!/bin/sh\nprintf hello\n"{PYTHON}" "$@"\nexit $?\n')
    script.chmod(0o755)
    return script


def test_a_chained_exception_is_read_from_its_last_link():
    source = (
        "import json\ntry:\n    1 / 0\nexcept Exception:\n"
        "    raise json.JSONDecodeError('a\\n\\nB: c', '', 0)\n"
    )
    outcome = run_fresh(PYTHON, Program(source), 60)
    assert (outcome.status, outcome.error, outcome.lines) == ("raised", "JSONDecodeError", (5,))
    assert outcome.message.startswith("a\n\nB: c")
    assert outcome.traceback.startswith('Traceback (most recent call last):\n  File "repro.py", line 3')


def test_a_traceback_inside_the_message_stays_there():
    source = (
        "import traceback\n"
        "def work():\n"
        "    try: [][0]\n"
        "    except IndexError: return traceback.format_exc()\n"
        "raise RuntimeError('Caught in a worker.\\nOriginal ' + work())\n"
    )
    outcome = run_fresh(PYTHON, Program(source), 60)
    assert (outcome.error, outcome.lines) == ("RuntimeError", (5, 3))
    assert outcome.message.endswith("IndexError: list index out of range")


@pytest.mark.parametrize(
    ("source", "status", "error"),
    [
        ("assert False", "raised", "AssertionError"),
        ("def (", "raised", "SyntaxError"),
        ("raise SystemExit('no')", "exited", "1"),
        ("import os\nos._exit(7)", "exited", "7"),
        ("import sys\nprint('x' * 10**7, file=sys.stderr)\n{}[1]", "raised", "KeyError"),
        ("import os\nassert os.listdir() == ['repro.py']", "passed", ""),
    ],
)
def test_each_way_to_end(source, status, error):
    outcome = run_fresh(PYTHON, Program(source), 60)
    assert (outcome.status, outcome.error) == (status, error)


def test_a_signal_is_seen_through_a_wrapper_script(wrapper):
    for python in (PYTHON, wrapper):
        outcome = run_fresh(python, SEGFAULT, 60)
        assert (outcome.status, outcome.error, outcome.lines) == ("signal", "SIGSEGV", (2,))


def test_a_hang_names_its_line():
    outcome = run_fresh(PYTHON, Program("x = 1\nwhile True: pass\n"), 3)
    assert (outcome.status, outcome.lines) == ("timeout", (2,))


def test_a_run_can_be_cancelled_and_waited_for_twice():
    run = start_fresh(PYTHON, Program("import time\ntime.sleep(600)"), 600)
    run.cancel()
    assert run.wait() is run.wait()
    assert run.wait().status == "exited"


@pytest.mark.skipif(not can_confine(), reason="needs Landlock")
def test_a_confined_run_cannot_write_elsewhere(tmp_path):
    source = f"open('own', 'w')\nopen({str(tmp_path / 'new')!r}, 'w')"
    outcome = run_fresh(PYTHON, Program(source, confined=True), 60)
    assert (outcome.error, outcome.lines) == ("PermissionError", (2,))
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not can_confine(), reason="needs Landlock")
def test_a_confined_run_cannot_change_a_mode_elsewhere(tmp_path):
    before = tmp_path.stat().st_mode
    source = f"import os\nos.chmod('repro.py', 0o600)\nos.chmod({str(tmp_path)!r}, 0o777)"
    outcome = run_fresh(PYTHON, Program(source, confined=True), 60)
    assert (outcome.error, outcome.lines) == ("PermissionError", (3,))
    assert "<string>" not in outcome.traceback
    assert tmp_path.stat().st_mode == before


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_a_native_backtrace_has_frames_and_no_folders(wrapper):
    frames = native_backtrace(wrapper, SEGFAULT, 120)
    assert frames.startswith("#0")
    assert " /" not in frames


def test_pythons_hint_at_a_like_name_is_no_part_of_the_message():
    outcome = run_fresh(PYTHON, Program("[].apend(1)\n"), 60)
    assert outcome.message == "'list' object has no attribute 'apend'"
