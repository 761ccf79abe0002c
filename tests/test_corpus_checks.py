"""The corpus's checks must refuse a wrong result, or passing them means nothing."""

import json
import sys
from dataclasses import replace

import psutil
import pytest

from corpus.case import all_cases, case_named
from corpus.checks import CHECKS, Result
from corpus.process import Setup, run
from corpus.trial import run_case
from corpus.workspace import Workspace

REPRO = "int('x')\n"
REPORT = {
    "blame": "user",
    "lines": [{"file": "train.py", "line": 3, "why": "x is no number"}],
    "findings": [],
}
RIGHT = {
    "repro.py": REPRO,
    "passing.py": "int('1')\n",
    "issue.md": f"```text\n1 / 0\n```\n\n````python\n{REPRO}````\n",
    "report.json": json.dumps(REPORT),
}


@pytest.fixture
def case(tmp_path):
    """A case without torch, since only the checks are under test."""
    folder = tmp_path / "case"
    folder.mkdir()
    (folder / "best.py").write_text(REPRO)
    return replace(
        case_named("huber-loss-float64-target"),
        folder=folder,
        error="ValueError",
        match="invalid literal",
        culprit=r"\bint\(",
        cause="train.py:3",
        blame="user",
        tells=["no number"],
    )


def failed_checks(case, scratch, files):
    workspace = Workspace(case, scratch, Setup())
    workspace.out.mkdir()
    for name, text in files.items():
        (workspace.out / name).write_text(text.replace("SCRATCH", str(scratch)))
    result = Result(workspace)
    return {name for name, check in CHECKS.items() if check(result)}


def test_a_right_result_passes(case, tmp_path):
    assert failed_checks(case, tmp_path, RIGHT) == set()


@pytest.mark.parametrize(
    ("check", "name", "text"),
    [
        ("repro", "repro.py", "int(None)"),
        ("repro", "repro.py", "raise ValueError(f'invalid literal {int(1)}')"),
        ("small", "repro.py", "size = 64\nint('x')"),
        ("private", "repro.py", "int('x')  # SCRATCH/train.py"),
        ("passing", "passing.py", REPRO),
        ("passing", "passing.py", "try:\n    int('x')\nexcept ValueError:\n    pass"),
        ("issue", "issue.md", "```python\nint('1')\n```"),
        ("issue", "issue.md", "no code"),
        ("blame", "report.json", json.dumps(REPORT | {"blame": "torch"})),
        ("line", "report.json", json.dumps(REPORT).replace("3", "4")),
        ("line", "report.json", json.dumps(REPORT | {"lines": REPORT["lines"] * 6})),
        ("tells", "report.json", json.dumps(REPORT).replace("no number", "odd")),
    ],
)
def test_each_flaw_fails_its_own_check(case, tmp_path, check, name, text):
    assert failed_checks(case, tmp_path, RIGHT | {name: text}) == {check}


def test_a_tool_that_writes_nothing_fails_every_check(case):
    assert set(run_case(case, Setup(tool="true")).failed) == set(CHECKS)


def test_a_run_that_is_stopped_takes_its_children_with_it(tmp_path):
    ended = run(["sh", "-c", "sleep 600 & echo $!; wait"], tmp_path, Setup(timeout=1))
    assert ended.timed_out
    children = [child for child in psutil.process_iter() if child.pid == int(ended.out)]
    _, alive = psutil.wait_procs(children, timeout=2)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)


def test_memory_counts_child_processes(tmp_path):
    hold = "import time; held = b'x' * 100_000_000; time.sleep(1)"
    ended = run(["sh", "-c", '"$0" -c "$1"; true', sys.executable, hold], tmp_path, Setup(weigh=True))
    assert ended.peak_bytes > 100_000_000


def test_every_case_names_lines_that_exist():
    for case in all_cases():
        for place in (case.cause, *case.also):
            where, _, line = place.rpartition(":")
            if where.startswith("cell "):
                cells = json.loads((case.folder / case.entry).read_text())["cells"]
                text = "".join(cells[int(where.removeprefix("cell ")) - 1]["source"])
            else:
                text = (case.folder / where).read_text()
            assert text.splitlines()[int(line) - 1].strip(), f"{case.name}: {place}"
