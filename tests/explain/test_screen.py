import io
from dataclasses import replace
from pathlib import Path

import pytest
from rich.console import Console

from shapebisect.explain import diagnosis
from shapebisect.model.failure import Failure, Place
from shapebisect.model.report import Line, Report
from shapebisect.report.terminal import show

PROGRAMS = {
    "user": """
        weights = torch.tensor([0.5, -0.25, 0.75]) * 2
        torch.multinomial(weights, 1)
    """,
    "edit": """
        hidden = nn.Linear(4, 4)(torch.randn(3, 4)).relu()
        hidden += 1
        hidden.sum().backward()
    """,
    "torch": """
        shape = torch.rand(6, requires_grad=True) + 1
        tail = torch.igamma(shape, torch.rand(6))
        tail.mean().backward()
    """,
    "partial": "torch.testing.assert_close(torch.tensor(1.0), torch.tensor(2.0))",
    "passed": "torch.ones(1)",
}


def screen(report, names=(), advice=()):
    console = Console(file=io.StringIO(), width=80, highlight=False)
    show(console, report, Path("shapebisect-out/train"), names, advice)
    return console.file.getvalue()


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_last_screen(lab, snapshot, name):
    report = lab.reduce(PROGRAMS[name])
    report = replace(report, stats=replace(report.stats, candidates=0))
    advice = [line.partition(" --body-file")[0] for line in lab.advice]
    assert screen(report, ["issue.md", "report.json"], advice) == snapshot


def test_the_users_text_stays_text():
    words = "[bold red]x[/] \x1b[2J \x1b]0;title\x07"
    failure = Failure("exception", "python", "ValueError", words)
    text = screen(Report("unreduced", failure, lines=(Line(Place("a.py", 1, None, words), words),)))
    assert text.count("[bold red]x[/]") == 3
    assert "\x1b" not in text and "\x07" not in text


def test_a_bug_in_a_rule_does_not_cost_the_repro(lab, monkeypatch):
    monkeypatch.delenv("SHAPEBISECT_DEBUG", raising=False)
    monkeypatch.setitem(diagnosis._CAUSES, "broken", diagnosis.Cause("broken", lambda case: 1 / 0))
    report = lab.reduce("torch.ones(5) + torch.ones(6)")
    assert report.status == "reduced" and report.repro_traceback and report.lines
    assert "itself failed while explaining (ZeroDivisionError" in report.findings[-1]
