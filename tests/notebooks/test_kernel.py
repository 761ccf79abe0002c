"""Real kernels with the real recorder. None of these notebooks imports torch, which keeps them quick."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import nbclient
import nbformat
import psutil
import pytest

from shapebisect.model.errors import UserError
from shapebisect.model.failure import Place
from shapebisect.model.launch import Launch
from shapebisect.probe.protocol import Plan
from shapebisect.target.exits import killing_signal
from shapebisect.target.interpreter import PROBE
from shapebisect.target.notebook.kernel import KernelEnd, run_notebook
from tests.notebooks.building import code, has_ended, markdown, write


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.notebook = folder / "my notebooks" / "é.ipynb"
        self.name = "my notebooks/é.ipynb"
        self.records = folder / "records"
        self.records.mkdir()

    def run(self, *cells, python=sys.executable, stall=None, **metadata):
        write(self.notebook, *cells, **metadata)
        return self.launch("notebook", self.name, python, stall)

    def launch(self, kind, name, python=sys.executable, stall=None):
        plan = Plan(str(self.folder), str(self.records), timeout=stall)
        (self.records / "plan.json").write_text(plan.to_json())
        launch = Launch(kind, name, (), Path(python), self.folder, self.folder / "log")
        return run_notebook(launch, self.records / "plan.json", {"GIVEN": "yes"}, None)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def failure(self):
        body = (self.records / "main.capture").read_bytes().partition(b"\n")[2]
        return json.loads(body[8 : 8 + int.from_bytes(body[:8], "little")])["failure"]

    @property
    def stack(self):
        places = [(p["file"], p["cell"], p["line"], p["text"]) for p in reversed(self.failure["stack"])]
        return list(dict.fromkeys(places))


@pytest.fixture
def project(tmp_path):
    before = set(psutil.Process().children(recursive=True))
    yield Project(tmp_path)
    assert set(psutil.Process().children(recursive=True)) <= before


def test_a_notebook_runs_as_it_does_for_its_author(project):
    cells = [
        "%env LEVEL=3\nimport os, sys, asyncio, subprocess\nfiles = !ls",
        "assert files == ['é.ipynb'] and os.environ['LEVEL'] + os.environ['GIVEN'] == '3yes'",
        "assert 'ipykernel_launcher' in sys.argv[0] and sys.argv[1] == '-f' and len(sys.argv) == 3",
        "class A: pass\nold = A()",
        "class A: pass\nassert not isinstance(old, A)\nawait asyncio.sleep(0)",
        code("1 / 0", "raises-exception"),
        code("1 / 0", "skip-execution"),
        "!exit 1",
        "print('printed')\nos.write(1, b'native\\n')",
        "subprocess.run(['echo', 'child'], stdout=sys.stdout)\n6 * 7",
        "assert _ == 42\nunflushed = open('left open', 'w')\nunflushed.write('kept');",
    ]
    assert project.run(*cells, kernelspec={"name": "not-installed"}) == KernelEnd(0), project.log
    assert project.log.endswith("printed\nnative\n7\nchild\n42\n")
    assert (project.notebook.parent / "left open").read_text() == "kept"
    assert not (project.records / "main.capture").exists()


def test_every_frame_is_named_by_its_cell_and_line(project):
    write(project.notebook.with_name("helpers.ipynb"), "a = 1", "\ndef last():\n    raise KeyError('deep')")
    end = project.run(
        markdown("# Title"),
        "%run helpers.ipynb",
        "\n\n%%time\n\n!echo a \\\n  b\ndef timed():\n    %time last()",
        "%%capture\n%%time\nx = 1\ndef captured():\n    y = %time timed()",
        ">>> x = 2\n>>> def pasted():\n...     captured()",
        "def twice():\n    pasted()",
        "def twice():\n    pasted()",
        "import asyncio\nawait asyncio.sleep(0)\n%timeit -n1 -r 1 twice()",
        "print('not reached')",
    )
    name = project.name
    assert end == KernelEnd(1, False, Place(name, 3, 8, "%timeit -n1 -r 1 twice()"))
    assert project.stack == [
        (name, 8, 3, "twice()"),
        (name, 7, 2, "pasted()"),
        (name, 5, 3, "captured()"),
        (name, 4, 5, "y = timed()"),
        (name, 3, 8, "last()"),
        ("my notebooks/helpers.ipynb", 2, 3, "raise KeyError('deep')"),
    ]
    assert 'File "é.ipynb, cell 5", line 3, in pasted' in project.log
    assert "KeyError: 'deep'" in project.log
    assert "IPython" not in project.log
    assert "not reached" not in project.log


@pytest.mark.parametrize(
    ("source", "error", "line"),
    [
        ("%%capture\nx = 1\n1 / 0", "ZeroDivisionError", 3),
        ("\nx = 1\n1 +* 2", "SyntaxError", 3),
        ("%%time\nx = 1\n1 +* 2", "SyntaxError", 3),
        ("import sys\nsys.exit(3)", "SystemExit", 2),
        ("x = 1\ninput()", "StdinNotImplementedError", 2),
    ],
)
def test_other_ways_for_a_cell_to_fail(project, source, error, line):
    end = project.run(source)
    assert (end.exit_code, end.place.cell, end.place.line) == (1, 1, line)
    assert project.failure["error"] == error
    assert all(at == line for _, _, at, _ in project.stack)


@pytest.mark.parametrize("leave", ["import sys; sys.exit(0)", "exit()"])
def test_a_clean_exit_passes_and_says_what_did_not_run(project, leave):
    assert project.run(leave, "1 / 0") == KernelEnd(0)
    assert "cell 1:1 exits" in project.log


def test_a_dead_kernel_is_a_crash_also_behind_a_wrapper_and_a_tag(project):
    wrapper = project.folder / "python"
    wrapper.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    wrapper.chmod(0o755)
    end = project.run(
        "1", code("import os\nprint('last words')\nos.abort()", "raises-exception"), python=wrapper
    )
    assert (killing_signal(end.exit_code), end.place.cell) == ("SIGABRT", 2)
    assert project.stack == [(project.name, 2, 3, "os.abort()")]
    assert "last words" in project.log


def test_a_kernel_that_exits_quietly_has_not_passed(project):
    assert project.run("import os; os._exit(0)").exit_code == 1


def test_a_cells_own_time_limit_names_the_line(project):
    end = project.run("import time", code("x = 1\ntime.sleep(600)", execution={"timeout": 1}))
    assert end == KernelEnd(1, True, Place(project.name, 2, 2, "time.sleep(600)"), limit=1)


def test_cells_that_end_are_progress_and_one_that_does_not_is_a_hang(project):
    project.run("import time", *["time.sleep(0.2)"] * 12, "\ntime.sleep(600)", stall=2)
    assert (project.failure["kind"], project.stack) == ("hang", [(project.name, 14, 2, "time.sleep(600)")])


def test_a_hang_that_keeps_the_gil_is_ended_too(project):
    end = project.run("import ctypes, time\ntime.sleep(0.4)", "ctypes.PyDLL(None).sleep(600)", stall=1)
    assert (end.timed_out, end.place.cell, end.limit) == (True, 2, None)


def test_ctrl_c_leaves_no_kernel_and_none_of_its_children(project):
    pids = project.notebook.with_name("pids")

    def interrupt():
        while not pids.exists():
            time.sleep(0.02)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    cell = (
        "import os, pathlib, subprocess\nchild = subprocess.Popen(['sleep', '600'])\n"
        "pathlib.Path('draft').write_text(f'{os.getpid()} {child.pid}')\n"
        "os.rename('draft', 'pids')\nchild.wait()"
    )
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            project.run(cell)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert all(map(has_ended, map(int, pids.read_text().split())))


def test_a_kernel_that_cannot_start_gets_one_line(project):
    with pytest.raises(UserError, match="did not start"):
        project.run("1", python="/usr/bin/false")


def test_a_pasted_session_is_named_by_its_files_lines(project):
    (project.folder / "bug.txt").write_text(
        "It fails:\n>>> typo\nNameError: name 'typo' is not defined\n"
        ">>> def f(x):\n...     return 1 / x\n...\n"
        ">>> f(2)\n0.5\n>>> f(_ - 0.5)\nZeroDivisionError: float division by zero\n>>> exit()\n"
    )
    assert project.launch("session", "bug.txt").place == Place("bug.txt", 9, None, "f(_ - 0.5)")
    assert project.stack == [("bug.txt", None, 9, "f(_ - 0.5)"), ("bug.txt", None, 5, "return 1 / x")]


def test_watch_names_a_live_kernels_cells_by_their_execution_count(tmp_path):
    watching = f"""\
%%time
import runpy
load = runpy.run_path({str(PROBE / "boot.py")!r})["load"]
places = load("places").Places(".", [], [])
stop = load("notebook.cells").watch(types.SimpleNamespace(places=places), get_ipython())
%time stack = timed()
stop()
"""
    path = write(
        tmp_path / "live.ipynb",
        markdown("Not counted"),
        "\nimport sys, types\ndef early():\n    return places.user_stack(places.sites(sys._getframe()))",
        "%%capture\n\ndef captured():\n    return early()",
        "%%time\nimport sys\ndef timed():\n    return captured()",
        watching,
        "print(*sorted({(place['file'], place['cell'], place['line']) for place in stack}))",
    )
    ran = nbclient.execute(nbformat.read(path, 4), cwd=tmp_path)
    expected = [("notebook", *place) for place in [(1, 4), (2, 4), (3, 4), (4, 1), (4, 6)]]
    assert ran.cells[-1].outputs[0].text.strip() == " ".join(map(str, expected))
