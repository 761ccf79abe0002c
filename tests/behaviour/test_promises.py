"""What release 0.1.0 offered keeps working, and what it wrote still opens.

Add to these tests, and take nothing out. The stored capture and result folder must never be made anew:
they stand for those that users have kept.
"""

import inspect
import json
import shutil
import signal
import sys
from pathlib import Path

import pytest
import typer.main
import yaml

import shapebisect
from shapebisect.ci.results import read_result
from shapebisect.ci.settings import read_settings
from shapebisect.cli import app

HERE = Path(__file__).parent
CAPTURE, RESULT = HERE / "format-1.capture", HERE / "schema-1.result"


@pytest.mark.parametrize(
    "line",
    [
        "reduce train.py",
        "reduce -m train --out o --python p --budget 1.5 --jobs 2 --max-runs 2 --attempts 3 --timeout 1.5"
        " --no-nan --compare --steps 2 --source --own a --own b -- --lr 1",
        "record -m train --out o --python p --no-nan -- --lr 1",
        "ci",
        "ci a b --exclude c --exclude d --shard 1/2 --jobs 2 --timeout 1.5 --budget 1.5 --python p --out o"
        " --junit j",
        "env --python p --format text",
        "env --format markdown",
        "env --format json",
        "versions r --python p --python q --torch 2.1 --torch latest --bisect 2.1 2.5 --cpu --with a --with b"
        " --timeout 1.5",
        "check r --python p --timeout 1.5",
    ],
)
def test_a_released_command_line_is_taken(line):
    name, *args = line.split()
    parsed = typer.main.get_command(app).commands[name].make_context(name, args)
    assert parsed.args == []


def test_the_exit_codes_of_reduce_and_ci(plain):
    plain.write("passes.py", "")
    plain.write("fails.py", "{}['rate']")
    plain.write("exits.py", "raise SystemExit(4)")
    wanted = {
        "--version": 0,
        "reduce fails.py --source": 0,
        "reduce exits.py": 1,
        "reduce missing.py": 2,
        "reduce passes.py": 3,
        "record exits.py": 4,
        "ci passes.py": 0,
        "ci exits.py": 1,
        "ci missing.py": 2,
    }
    assert {line: plain.run(*line.split()).returncode for line in wanted} == wanted
    plain.write("waits.py", "import time\nopen('began', 'w')\ntime.sleep(600)")
    process = plain.start("reduce", "waits.py")
    plain.wait_for("began")
    process.send_signal(signal.SIGINT)
    assert plain.finish(process).returncode == 130


def assert_has_the_keys_of(old, new):
    """Each with a value of its old type."""
    if isinstance(old, dict):
        for key in old:
            assert_has_the_keys_of(old[key], new[key])
    elif isinstance(old, list):
        assert new
        for item in new:
            assert_has_the_keys_of(old[0], item)
    else:
        assert type(new) is type(old)


def test_a_stored_capture_gives_a_report_with_the_released_keys(project):
    report = project.reduce(CAPTURE)
    assert_has_the_keys_of(json.loads((RESULT / "report.json").read_text()), report)
    assert (report["schema"], report["status"], report["blame"]) == (1, "reduced", "user")
    failure = report["failure"]
    assert [failure[key] for key in ("kind", "phase", "error", "step")] == [
        "exception",
        "forward",
        "IndexError",
        2,
    ]
    assert "cross_entropy" in project.read("out/repro.py")
    assert {path.name for path in RESULT.iterdir()} <= {path.name for path in project.folder.glob("out/*")}


def test_a_stored_result_folder_opens_whole(project):
    folder = shutil.copytree(RESULT, project.folder / "kept")
    assert project.run("check", folder).returncode == 1
    assert "same failure" in project.run("versions", folder, "--python", sys.executable).stdout
    issue = project.read("kept/issue.md")
    assert "same failure" in issue
    assert issue.startswith((RESULT / "issue.md").read_text().partition("<!-- `shapebisect versions`")[0])
    read = read_result("train.py", 0, folder, folder / "output.log")
    assert (read.headline, read.line_names()) == (
        "IndexError: Target 3 is out of bounds.",
        ["train.py:4", "train.py:7"],
    )


def test_the_forms_of_record(plain):
    inspect.signature(shapebisect.record).bind()
    plain.write("fails.py", "{}['rate']")
    plain.write(
        "block.py", "import shapebisect\nwith shapebisect.record(out='b', nan=False):\n    {}['rate']"
    )
    assert plain.python("-m", "shapebisect.record", "--out", "a", "--no-nan", "-m", "fails").returncode == 1
    assert "KeyError: 'rate'" in plain.python("block.py").stderr
    assert sorted(path.parent.name for path in plain.folder.glob("*/*.capture")) == ["a", "b"]


def test_the_inputs_of_the_action():
    action = yaml.safe_load((HERE.parents[1] / "action.yml").read_text())
    released = "paths exclude shard jobs timeout budget junit python install working-directory out artifact"
    assert action["inputs"].keys() >= set(released.split())
    assert not any(spec.get("required") for spec in action["inputs"].values())
    assert "out" in action["outputs"]


def test_the_keys_of_pyproject(plain, monkeypatch):
    table = """
        [tool.shapebisect]
        paths = ["a"]
        exclude = ["b"]
        shard = "1/2"
        jobs = 2
        timeout = 3
        budget = 4
        python = "c"
        out = "d"
        junit = "e"
    """
    monkeypatch.chdir(plain.write("pyproject.toml", table).parent)
    it = read_settings({})
    assert (it.shard, it.jobs, it.timeout, it.budget, it.python) == ((1, 2), 2, 3, 4, "c")
    assert (it.paths[0].name, it.exclude[0].pattern, it.out.name, it.junit.name) == ("a", "b", "d", "e")
