from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from shapebisect.ci.publish import Publisher
from shapebisect.model.errors import UserError
from shapebisect.model.failure import Place
from shapebisect.model.job import Result
from shapebisect.model.report import Line
from shapebisect.report.github import step_summary
from tests.ci.actions_runner import commands

ODD = (
    "a,b: 5%0A\n::error::x\r::add-mask::y ##[error]z ``` | </details><img src=x> [l](u) ]]> \x00\x1b[2J\uffff"
)


def odd_result(name, repro):
    lines = (Line(Place(name, 3), ODD),)
    return Result(name, "failed", 1.0, ODD, ODD, (ODD,), lines, repro, ODD, ODD)


@pytest.fixture(autouse=True)
def on_github(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    monkeypatch.chdir(tmp_path / "sub")
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")


def publish(*results):
    publisher = Publisher([result.name for result in results], Path("junit.xml"))
    for result in results:
        publisher.add(result)
    publisher.close()


@pytest.mark.parametrize("repro", ["", f"{ODD}\n````\n# heading"])
def test_a_notebooks_text_stays_text(capsys, repro):
    name = "x,y: 5%\n::error::z ##[error]|<b>.ipynb"
    publish(odd_result(name, repro))

    log = capsys.readouterr().out
    (only,) = commands(log)
    assert (only.name, only.properties["file"], only.properties["line"]) == ("error", f"sub/{name}", "3")
    assert only.message.startswith("a,b: 5%0A\n::error::x")
    assert "\x1b" not in log

    page = MarkdownIt("commonmark").enable("table").render(Path("summary.md").read_text())
    assert not any(tag in page for tag in ("<img", "<a ", "<b>", "<h1"))
    assert (page.count("<td"), page.count("<pre>"), page.count("</details>")) == (4, 1, 0 if repro else 1)

    (failure,) = ElementTree.parse("junit.xml").iter("failure")
    assert "</details><img src=x> [l](u) ]]>" in failure.text


def test_names_in_an_explanation_are_code_and_the_rest_is_text():
    why = "`fc1` (`nn.Linear`) gets `<b>` and *`x`*"
    page = MarkdownIt("commonmark").render(step_summary([Result("a", "failed", explanation=(why,))]))
    assert "<p><code>fc1</code> (<code>nn.Linear</code>) gets `&lt;b&gt;` and *`x`*</p>" in page


def test_failures_past_githubs_ten_errors_become_warnings(capsys):
    publish(*(Result(f"{number}.ipynb", "error", headline="torn") for number in range(12)))
    assert [command.name for command in commands(capsys.readouterr().out)] == ["error"] * 10 + ["warning"] * 2


def test_the_summary_stays_under_githubs_limit_and_keeps_the_failures():
    results = [Result(f"{number:0>200}.ipynb", "passed") for number in range(5000)]
    results += [Result(f"bad{number}.ipynb", "failed", repro="é" * 15_000) for number in range(60)]
    summary = step_summary(results)
    assert len(summary.encode()) < 2**20
    assert summary.count("| failed |") == 60
    assert "### bad0.ipynb" in summary
    assert summary.endswith("result folders.\n")


def test_files_are_whole_after_each_result_and_others_text_is_kept():
    summary = Path("summary.md")
    summary.write_text("before\n")
    publisher = Publisher(["a.ipynb", "b.ipynb"], Path("reports/junit.xml"))
    summary.write_text(summary.read_text() + "meanwhile\n")
    publisher.add(Result("a.ipynb", "passed", 1.0))

    assert summary.read_text().startswith("before\nmeanwhile\n\n## shapebisect: 1 unfinished, 1 passed\n")
    suite = ElementTree.parse("reports/junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("errors"), suite.get("failures")) == ("2", "1", "0")


def test_junit_overwrites_only_an_earlier_report():
    Path("junit.xml").write_text('{"cells": []}')
    with pytest.raises(UserError, match="no JUnit file"):
        publish()
    assert Path("junit.xml").read_text() == '{"cells": []}'
    Path("junit.xml").unlink()
    publish(Result("old.ipynb", "passed"))
    publish(Result("new.ipynb", "passed"))
    assert [case.get("name") for case in ElementTree.parse("junit.xml").iter("testcase")] == ["new.ipynb"]


def test_elsewhere_there_are_no_workflow_commands(capsys, monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS")
    publish(Result("a.ipynb", "failed", headline="KeyError: 'x'"))
    log = capsys.readouterr().out
    assert "KeyError: 'x'" in log
    assert "::" not in log
