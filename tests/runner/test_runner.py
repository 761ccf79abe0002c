import os
import signal
import subprocess
import sys
import time
import venv
from pathlib import Path

import psutil
import pytest

from shapebisect.model.errors import UserError
from shapebisect.model.outcome import Program, Seen
from shapebisect.target.run.runner import open_runner
from shapebisect.target.run.scratch import can_confine

PYTHON = Path(sys.executable)
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs the fork server")
landlock = pytest.mark.skipif(not can_confine(), reason="needs Landlock")


@pytest.fixture(scope="module")
def forks():
    with open_runner(PYTHON, fork=True) as runner:
        yield runner


@pytest.fixture(scope="module")
def worker():
    with open_runner(PYTHON, fork=False) as runner:
        yield runner


@pytest.fixture(params=["forks", "worker"])
def runner(request):
    return request.getfixturevalue(request.param)


def run(runner, source, timeout=60, **options):
    return runner.run([Program(source, **options)], timeout)[0]


def ends(pid):
    for _ in range(600):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


def test_an_exception_comes_with_its_lines_and_the_tensors(runner):
    outcome = run(runner, "import torch\nx = torch.zeros(2, 3).t()\ndef f():\n    x @ x\nf()\n")
    assert (outcome.status, outcome.error, outcome.lines) == ("raised", "RuntimeError", (5, 4))
    assert "3x2 and 3x2" in outcome.message
    assert outcome.tensors == {"x": Seen((3, 2), (1, 3), "float32", False)}


def test_a_program_runs_as_main_from_a_real_file_beside_its_data(runner):
    source = (
        "import inspect, os, sys\n"
        "def f(): pass\n"
        "assert __name__ == '__main__' and inspect.getsource(f) == 'def f(): pass\\n'\n"
        "assert sorted(os.listdir()) == ['data', 'repro.py'] and open('data/x').read() == 'y'\n"
        "assert sys.stdin.read() == ''\n"
        "print('{\"shapebisect\": 1}' * 100000)\n"
    )
    assert run(runner, source, files=(("data/x", b"y"),)).status == "passed"


def test_one_candidate_leaves_nothing_to_the_next(runner):
    spoil = "import os, torch\ntorch.set_grad_enabled(False)\ntorch.set_default_dtype(torch.float64)\n"
    check = "import os, torch\nassert torch.is_grad_enabled() and torch.zeros(1).dtype == torch.float32\n"
    run(runner, spoil + "os.environ['LEFT'] = '1'")
    assert run(runner, check + "assert 'LEFT' not in os.environ").status == "passed"


def test_a_crash_names_its_line_and_spares_its_neighbours(runner):
    programs = [Program("import os\ndef f(): os.abort()\nf()\n"), Program("raise SystemExit(3)"), Program("")]
    crash, exit_, fine = runner.run(programs, 60)
    assert (crash.status, crash.error, crash.lines) == ("signal", "SIGABRT", (3, 2))
    assert (exit_.status, exit_.error, fine.status) == ("exited", "3", "passed")


def test_a_candidate_that_never_ends_is_stopped_at_its_line(runner):
    outcome = run(runner, "x = 1\nwhile True: pass\n", timeout=1)
    assert (outcome.status, outcome.lines) == ("timeout", (2,))


@linux
def test_what_a_candidate_starts_ends_with_it(forks):
    source = (
        "import subprocess\nraise KeyError(subprocess.Popen(['sleep', '600'], start_new_session=True).pid)"
    )
    assert not psutil.pid_exists(int(run(forks, source).message))


@linux
def test_a_worker_failure_names_the_line_in_the_worker(forks):
    source = (
        "import torch\n"
        "def collate(items): return items[5]\n"
        "next(iter(torch.utils.data.DataLoader([1], collate_fn=collate, num_workers=1)))\n"
    )
    outcome = run(forks, source, confined=True)
    assert (outcome.error, outcome.lines) == ("IndexError", (3, 2))


@linux
def test_forks_do_not_share_their_random_numbers(forks):
    programs = [Program("import torch\nraise KeyError(torch.rand(4).tolist())")] * 2
    assert len({outcome.message for outcome in forks.run(programs, 60)}) == 2


@linux
def test_the_server_learns_what_candidates_import(forks):
    loaded = "import sys\nassert 'wave' in sys.modules"
    assert run(forks, loaded).status == "raised"
    run(forks, "__import__('wave')")
    assert run(forks, loaded).status == "passed"


@linux
def test_a_candidate_that_takes_too_much_memory_is_killed(forks):
    forks.memory_limit = 1500 << 20
    try:
        outcome = run(forks, "import time\nheld = b'x' * (1500 << 20)\ntime.sleep(60)", timeout=120)
    finally:
        forks.memory_limit = None
    assert (outcome.status, outcome.error) == ("signal", "SIGKILL")


@linux
def test_a_killed_server_is_replaced(forks):
    server = int(run(forks, "import os\nraise KeyError(os.getppid())").message)
    os.kill(server, signal.SIGKILL)
    assert run(forks, "1 / 0").error == "ZeroDivisionError"


@landlock
@pytest.mark.parametrize(
    "harm",
    [
        "open(path, 'w')",
        "os.remove(path)",
        "os.rename(path, 'mine')",
        "os.chmod(path, 0)",
        "os.truncate(path, 0)",
        "torch.save(1, path)",
        "subprocess.run(['rm', '-f', path], check=True)",
    ],
)
def test_confined_code_writes_only_to_its_own_folder(runner, tmp_path, harm):
    file = tmp_path / "results.txt"
    file.write_text("precious")
    before = file.stat().st_mode
    source = f"import os, subprocess, torch\npath = {str(file)!r}\n"
    source += f"open('own', 'w').write(open(path).read())\n{harm}"
    outcome = run(runner, source, confined=True)
    assert (outcome.status, outcome.lines) == ("raised", (4,))
    assert (file.read_text(), file.stat().st_mode) == ("precious", before)


@linux
def test_nothing_is_left_when_the_tool_is_killed(tmp_path):
    note = tmp_path / "pids"
    candidate = (
        "import os, subprocess, time\n"
        "child = subprocess.Popen(['sleep', '600'])\n"
        f"open({str(note)!r}, 'w').write(f'{{os.getppid()}} {{os.getpid()}} {{child.pid}}')\n"
        "time.sleep(600)\n"
    )
    tool = (
        "import sys\n"
        "from shapebisect.model.outcome import Program\n"
        "from shapebisect.target.run.runner import open_runner\n"
        f"open_runner(sys.executable).run([Program({candidate!r})], 600)\n"
    )
    with subprocess.Popen([PYTHON, "-c", tool], env={**os.environ, "TMPDIR": str(tmp_path)}) as process:
        while process.poll() is None and not (note.exists() and note.read_text()):
            time.sleep(0.05)
        guards = [child.pid for child in psutil.Process(process.pid).children()]
        process.kill()
    assert all(ends(pid) for pid in [*map(int, note.read_text().split()), *guards])
    assert list(tmp_path.iterdir()) == [note]


@linux
def test_an_interpreter_without_torch_is_one_clear_line(tmp_path):
    venv.create(tmp_path, symlinks=True)
    with (
        open_runner(tmp_path / "bin/python") as runner,
        pytest.raises(UserError, match="cannot import torch"),
    ):
        run(runner, "")


def test_a_late_runner_starts_nothing_until_it_is_used(monkeypatch):
    monkeypatch.setenv("SHAPEBISECT_WARM_LATE", "1")
    before = psutil.Process().children()
    with open_runner(PYTHON) as runner:
        assert psutil.Process().children() == before
        assert run(runner, "").status == "passed"
