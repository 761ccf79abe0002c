import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from tests.ci.actions_runner import commands
from tests.notebooks.building import write

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = {step["id"]: step for step in ACTION["runs"]["steps"] if "run" in step}


def run_step(name, workspace, inputs, **env):
    """Run a shell step as the runner does: inputs put into its `env`, then bash with -e and pipefail."""
    given = {key: spec["default"] for key, spec in ACTION["inputs"].items()} | inputs

    def expand(text):
        return re.sub(r"\$\{\{ inputs\.([\w-]+) \}\}", lambda use: given[use[1]], text)

    step = STEPS[name]
    env = {
        **os.environ,
        "GITHUB_ACTIONS": "true",
        "GITHUB_ACTION_PATH": str(ROOT),
        "GITHUB_WORKSPACE": str(workspace),
        "GITHUB_OUTPUT": str(workspace / "output"),
        "GITHUB_STEP_SUMMARY": str(workspace / "summary.md"),
        **{key: expand(value) for key, value in step["env"].items()},
        **env,
    }
    command = [shutil.which("bash"), "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    folder = workspace / expand(step["working-directory"])
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=300)


def test_no_expression_is_pasted_into_a_script():
    assert STEPS
    assert not any("${{" in step["run"] for step in STEPS.values())


def test_the_run_step_hands_over_each_input_as_text(tmp_path):
    folder = tmp_path / "project" / "my $(touch ran) *"
    write(folder / "a.ipynb", "1")
    for name in ("b-other-shard", "c-torn", "draft"):
        (folder / f"{name}.ipynb").write_text("{")
    inputs = {
        "python": sys.executable,
        "working-directory": "project",
        "paths": f"{folder.name}\n\n",
        "exclude": "x; touch ran\r\ndraft*\n",
        "shard": "1/2",
        "jobs": "2",
        "timeout": "100",
        "budget": "5",
        "junit": "my junit.xml",
        "out": "my results",
    }
    done = run_step("run", tmp_path, inputs)

    assert done.returncode == 1, done.stdout + done.stderr
    assert [c.properties["file"] for c in commands(done.stdout)] == [f"project/{folder.name}/c-torn.ipynb"]
    cases = ElementTree.parse(tmp_path / "project/my junit.xml").iter("testcase")
    assert [(Path(case.get("name")).stem, len(case) > 0) for case in cases] == [
        ("a", False),
        ("c-torn", True),
    ]
    assert (tmp_path / "output").read_text() == f"out={tmp_path / 'project/my results'}\n"
    assert len(list((tmp_path / "project/my results").glob("*/output.log"))) == 1
    assert not list(tmp_path.rglob("ran"))


@pytest.mark.parametrize("has_pip", [True, False])
def test_the_install_step_installs_the_actions_own_copy(tmp_path, has_pip):
    """The installers only note their arguments: a real one would change the environment under test."""
    for name, works in (("python", has_pip), ("uv", True)):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "{name} $*" > called\nexit {int(not works)}\n')
        (tmp_path / name).chmod(0o755)
    assert run_step("install", tmp_path, {}, PATH=str(tmp_path)).returncode == 0
    start = (
        "python -m pip install --quiet" if has_pip else f"uv pip install --quiet --python {tmp_path}/python"
    )
    assert (tmp_path / "called").read_text() == f"{start} {ROOT}[notebooks]\n"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_the_example_and_the_actions_scripts(tmp_path):
    workflows = tmp_path / ".github" / "workflows"
    workflows.mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copy(ROOT / "action.yml", tmp_path)
    # As a local action, its inputs are checked too.
    example = (ROOT / "docs/examples/notebooks.yml").read_text()
    assert "uses: OWNER/shapebisect@main" in example
    (workflows / "example.yml").write_text(example)
    (workflows / "local.yml").write_text(example.replace("OWNER/shapebisect@main", "./"))
    # actionlint reads only workflows, so the action's steps are put into one.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    (workflows / "steps.yml").write_text(yaml.safe_dump(steps))

    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
