"""`shapebisect ci` as a job runs it: real kernels, real torch."""

import json
import os
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.ci.actions_runner import commands
from tests.notebooks.building import has_ended, markdown, write

FORGERY = "print('::error::forged\\r::error::forged ##[error]forged')"
CULPRIT = "head = torch.nn.Linear(32, 4)"


def start(folder, *args):
    env = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(folder), "GITHUB_STEP_SUMMARY": "summary.md"}
    return subprocess.Popen(
        [
            sys.executable,
            "-m",
            "shapebisect",
            "ci",
            "--python",
            sys.executable,
            "--junit",
            "junit.xml",
            *args,
        ],
        cwd=folder,
        env={**os.environ, **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def outcomes(folder):
    cases = ElementTree.parse(folder / "junit.xml").iter("testcase")
    return {case.get("name"): case[0].tag if len(case) else "passed" for case in cases}


def test_a_folder_of_passing_failing_crashing_hanging_and_unreadable_notebooks(tmp_path):
    books = tmp_path / "books"
    write(books / "passing.ipynb", FORGERY)
    write(
        books / "failing.ipynb",
        markdown("# Features"),
        f"import torch\n{CULPRIT}",
        "%%time\nfeatures = torch.randn(16, 24).relu()\nscores = head(features)",
    )
    write(books / "crashing.ipynb", FORGERY, "import os\nos.abort()")
    write(books / "hanging.ipynb", "import time\ntime.sleep(600)", execution={"timeout": 2})
    (books / "unreadable.ipynb").write_text((books / "failing.ipynb").read_text()[:200])
    before = {path: path.read_bytes() for path in books.iterdir()}

    job = start(tmp_path, "books", "--jobs", "2", "--budget", "60", "--out", "results")
    log = job.communicate(timeout=400)[0]

    assert job.returncode == 1, log
    assert "3 failed, 1 could not run, 1 passed" in log
    assert {path: path.read_bytes() for path in books.iterdir()} == before

    annotations = {command.properties["file"]: command for command in commands(log)}
    assert [command.name for command in commands(log)] == ["error"] * 4
    for name, line, message in [
        ("failing", CULPRIT, "shapes cannot be multiplied"),
        ("crashing", "os.abort()", "SIGABRT"),
        ("hanging", "time.sleep(600)", "Timeout"),
        ("unreadable", "{", "torn"),
    ]:
        found = annotations[f"books/{name}.ipynb"]
        assert line in (books / f"{name}.ipynb").read_text().split("\n")[int(found.properties["line"]) - 1]
        assert message in found.message

    folders = sorted(path.name for path in (tmp_path / "results").iterdir())
    assert folders == [f"books-{name}" for name in ("crashing", "failing", "hanging", "unreadable")]
    for name, kind in [("failing", "exception"), ("crashing", "signal"), ("hanging", "hang")]:
        assert (
            json.loads((tmp_path / f"results/books-{name}/report.json").read_text())["failure"]["kind"]
            == kind
        )
    assert "forged" in (tmp_path / "results/books-crashing/output.log").read_text()
    repro = tmp_path / "results/books-failing/repro.py"
    rerun = subprocess.run([sys.executable, repro], capture_output=True, text=True)
    assert "shapes cannot be multiplied" in rerun.stderr

    summary = (tmp_path / "summary.md").read_text()
    tokens = MarkdownIt("commonmark").enable("table").parse(summary)
    assert sum(token.type == "tr_open" for token in tokens) == 1 + 5
    assert repro.read_text() in [token.content for token in tokens if token.type == "fence"]
    assert "**cell 2:2**" in summary

    assert outcomes(tmp_path) == {
        "books/crashing.ipynb": "failure",
        "books/failing.ipynb": "failure",
        "books/hanging.ipynb": "failure",
        "books/passing.ipynb": "passed",
        "books/unreadable.ipynb": "error",
    }


def test_a_job_that_passes_leaves_no_result_folder(tmp_path):
    (tmp_path / "-fine.py").write_text("print('fine')")
    job = start(tmp_path, "--", "-fine.py")
    log = job.communicate(timeout=200)[0]
    assert (job.returncode, commands(log), outcomes(tmp_path)) == (0, [], {"-fine.py": "passed"}), log
    assert not list(tmp_path.glob("shapebisect-out/*"))


def test_a_job_with_nothing_to_run_does_not_pass(tmp_path):
    job = start(tmp_path)
    assert job.communicate(timeout=200)[0] == "shapebisect: nothing to run: found no notebook under .\n"
    assert job.returncode == 2


@pytest.mark.parametrize(("stop", "exit_code"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_job_that_is_killed_keeps_what_it_had_and_leaves_no_kernel(tmp_path, stop, exit_code):
    (tmp_path / "a.ipynb").write_text("{")
    waits = "import os, time\nos.symlink(str(os.getpid()), 'pid')\ntime.sleep(600)"
    write(tmp_path / "b.ipynb", waits)
    write(tmp_path / "c.ipynb", "1")
    job = start(tmp_path)
    while not (tmp_path / "pid").is_symlink():
        assert job.poll() is None, job.communicate()[0]
        time.sleep(0.05)
    job.send_signal(stop)
    log = job.communicate(timeout=200)[0]

    assert job.returncode == exit_code
    assert [command.properties["file"] for command in commands(log)] == ["a.ipynb"]
    assert "1 could not run, 2 unfinished" in (tmp_path / "summary.md").read_text()
    assert outcomes(tmp_path) == dict.fromkeys(["a.ipynb", "b.ipynb", "c.ipynb"], "error")
    assert has_ended(int(os.readlink(tmp_path / "pid")))
