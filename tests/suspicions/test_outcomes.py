"""What comes of a suspicion: on a run that passes, under the flags, and in CI."""

import json
import subprocess
import sys

import pytest

from shapebisect.ci.settings import read_checks
from shapebisect.model.errors import UserError
from shapebisect.model.suspicion import Checks
from tests.ci.actions_runner import commands
from tests.lab import code_of

BROADCASTS = """
    model = nn.Linear(5, 1)
    for step in range(3):
        loss = F.mse_loss(model(torch.randn(8, 5)), torch.randn(8)){comment}
        loss.backward()
    {ending}
"""


def broadcasting(comment="", ending=""):
    return BROADCASTS.format(comment=comment, ending=ending)


def codes(report):
    return [line.code for line in report.suspicions]


def test_a_run_with_a_suspicion_still_passes(lab):
    report = lab.reduce(broadcasting(), checks=Checks(fail_on=("cut-graph",)))
    assert (report.status, report.failure, codes(report)) == ("passed", None, ["loss-broadcast"])


@pytest.mark.parametrize(
    ("comment", "ignore", "left"),
    [
        ("  # shapebisect: ignore[cut-graph, loss-broadcast]", (), []),
        ("  # shapebisect: ignore[cut-graph]", (), ["loss-broadcast"]),
        ("", ("loss-broadcast",), []),
    ],
)
def test_silencing(lab, comment, ignore, left):
    assert codes(lab.reduce(broadcasting(comment), checks=Checks(ignore=ignore))) == left


def test_suspicions_explain_the_scripts_own_check_of_its_loss(lab):
    report = lab.reduce(broadcasting(ending="assert loss.item() < 1e-9"))
    assert (report.code, report.lines, report.repro) == ("loss-broadcast", report.suspicions, None)


def test_another_failure_keeps_its_own_explanation(lab):
    report = lab.reduce(broadcasting(ending="{'loss': 1}['los']"), checks=Checks(fail_on=("all",)))
    assert (report.failure.error, report.code, codes(report)) == (
        "KeyError",
        "missing-name",
        ["loss-broadcast"],
    )


def test_a_warning_is_reduced_on_request(lab):
    report = lab.reduce(broadcasting(), checks=Checks(fail_on_warning=("different to the (input|other)",)))
    assert (report.status, report.failure.error, report.blame.party) == ("reduced", "UserWarning", "user")
    assert code_of(report.repro)[0].startswith('warnings.filterwarnings("error"')
    assert "filterwarnings" in report.passing.program.source


def test_the_projects_defaults_and_the_flags_that_replace_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text('[tool.shapebisect]\nfail-on = "all"\nignore = ["cut-graph"]\n')
    assert read_checks({"fail-on": None}) == Checks(("all",), (), ("cut-graph",))
    assert read_checks({"fail-on": ["softmax-axis"]}).fail_on == ("softmax-axis",)
    with pytest.raises(UserError, match=r"--fail-on: there is no suspicion 'cut'; the codes are .*cut-graph"):
        read_checks({"fail-on": ["cut"]})
    with pytest.raises(UserError, match="is no regular expression"):
        read_checks({"fail-on-warning": ["size ("]})


@pytest.mark.corpus
@pytest.mark.parametrize(("flags", "code", "level"), [([], 0, "warning"), (["--fail-on", "all"], 1, "error")])
def test_ci_warns_and_fails_only_on_request(lab, monkeypatch, flags, code, level):
    lab.write(broadcasting())
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(lab.folder))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(lab.folder / "summary.md"))
    command = [sys.executable, "-m", "shapebisect", "ci", "train.py", "--python", sys.executable, *flags]
    run = subprocess.run(command, cwd=lab.folder, capture_output=True, text=True, timeout=300)
    (annotation,) = commands(run.stdout)
    assert (run.returncode, annotation.name, annotation.properties["line"]) == (code, level, "4")
    assert "They broadcast to (8, 8)" in (lab.folder / "summary.md").read_text()
    for report in lab.folder.glob("shapebisect-out/**/report.json"):
        assert json.loads(report.read_text())["suspicions"][0]["edit"]["line"] == 4
