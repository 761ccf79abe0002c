import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from shapebisect.model.environment import Environment, Package, System, TorchBuild
from shapebisect.model.failure import Failure, Place
from shapebisect.model.outcome import Program
from shapebisect.model.report import Blame, Line, Report, Variant
from shapebisect.report.filing import filing_advice
from shapebisect.report.issue import GITHUB_BODY_LIMIT, write_issue
from shapebisect.report.markdown import code, fence, inline, one_line, printable
from shapebisect.report.redact import Redactor
from shapebisect.target.run.fresh import run_fresh

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
REDACT = Redactor([Path("/home/marguerite/project")], users=["marguerite"], hosts=[])
ENVIRONMENT = Environment(TorchBuild("2.13.0+cpu"), System(python="3.11.7 (main)"))
SOURCE = """import torch

q = torch.zeros(1, requires_grad=True)  # ``` and ````
goal = torch.zeros(1, dtype=torch.float64)
torch.nn.HuberLoss()(q, goal).backward()
"""
REPORT = Report(
    "reduced",
    Failure("exception", "backward", "RuntimeError", "Found dtype Double but expected Float"),
    repro=Program(SOURCE),
    repro_traceback="Traceback (most recent call last):\nRuntimeError: Found dtype Double\n",
    passing=Variant(Program(SOURCE.replace(", dtype=torch.float64", "")), "when goal is float32"),
    blame=Blame("torch", "Forward accepted these inputs, and `backward` did not."),
    lines=(Line(Place("train.py", 72, text="goal = secret_sauce(c)"), "float64 enters here"),),
    findings=("float16 fails too",),
    op="torch.nn.HuberLoss",
)
ASSERT = (
    'x.dim() == 2 INTERNAL ASSERT FAILED at "/build/k.cpp":6, please report a bug to PyTorch. Only 2-D input'
)
HOSTILE = (
    "a\n```\n# heading\n</details> --> <img src=x> @someone #12 [l](http://x) `$(touch pwned)` '\"\x1b[2J | "
)
TEXT = st.text(st.sampled_from("`*_[]()<>&#@|\\~-+=.!:$ \n\r\t\x1b1ax"), max_size=30)


def issue_of(report, package=None, environment=ENVIRONMENT):
    return write_issue(report, environment, package, REDACT)


def with_failure(report=REPORT, **changes):
    return replace(report, failure=replace(report.failure, **changes))


def blocks(body, language):
    return [
        token.content for token in MARKDOWN.parse(body) if token.type == "fence" and token.info == language
    ]


def headings(body):
    tokens = MARKDOWN.parse(body)
    return [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]


def advice_of(report, package=None, path="out/issue.md"):
    return filing_advice(report, issue_of(report, package), package, Path(path))


def test_the_code_block_runs_and_fails_the_same_way():
    [source] = blocks(issue_of(REPORT).body, "python")
    assert source == SOURCE
    assert REPORT.failure.matches(run_fresh(Path(sys.executable), Program(source), 120))


def test_a_pytorch_bug_has_the_fields_of_its_form():
    issue = issue_of(REPORT)
    assert issue.title == (
        "torch.nn.HuberLoss backward fails with RuntimeError: Found dtype Double but expected Float "
        "(passes when goal is float32)"
    )
    assert headings(issue.body) == ["🐛 Describe the bug", "Versions"]
    assert blocks(issue.body, "text")[0] == REPORT.repro_traceback
    assert blocks(issue.body, "diff") == [
        "-goal = torch.zeros(1, dtype=torch.float64)\n+goal = torch.zeros(1)\n"
    ]
    assert re.search(r"<details>.*PyTorch version: 2\.13\.0.*</details>", issue.body, re.S)
    assert "and `backward` did not." in issue.body
    assert "own words" in issue.body
    assert "secret_sauce" not in issue.body


def test_a_compile_bug_has_the_compile_form():
    issue = issue_of(replace(REPORT, compiled=True))
    assert headings(issue.body) == ["🐛 Describe the bug", "Error logs", "Versions"]
    assert issue.body.index("### Error logs") < issue.body.index("Traceback")
    assert issue.title.startswith("[torch.compile] ")


def test_a_package_gets_its_own_bug_even_when_the_message_names_pytorch():
    report = replace(
        with_failure(message=ASSERT, phase="forward"), blame=Blame("fused"), op="fused.loss", passing=None
    )
    package = Package("acme-fused", "0.1.0", "https://example.org/fused/issues")
    issue, advice = issue_of(report, package), "\n".join(advice_of(report, package))
    assert issue.title == "fused.loss fails with INTERNAL ASSERT FAILED: Only 2-D input"
    assert "acme-fused 0.1.0, torch 2.13.0+cpu" in issue.body
    assert package.tracker in issue.body and package.tracker in advice
    assert "pytorch/pytorch" not in issue.body + advice and "gh issue" not in advice
    on_github = replace(package, tracker="https://github.com/acme/fused/issues")
    assert "--repo acme/fused " in advice_of(report, on_github)[-1]
    assert "fused names no issue tracker" in advice_of(report)[-1]


@pytest.mark.parametrize("party", ["user", "unclear"])
def test_the_users_own_bug_is_a_question_and_is_not_filed(party):
    report = replace(REPORT, blame=Blame(party))
    body = issue_of(report).body
    assert "Question" in headings(body) and "Describe the bug" not in body
    assert "train.py:72  goal = secret_sauce(c)" in body
    assert advice_of(report) == []


def test_a_report_has_the_repros_numbers_and_a_question_the_programs():
    report = replace(
        with_failure(message="size 96 is odd"), repro_traceback="...\nRuntimeError: size 1 is odd\n"
    )
    assert issue_of(report).title.endswith("size 1 is odd (passes when goal is float32)")
    question = issue_of(replace(report, blame=Blame("user")))
    assert question.title.endswith("size 96 is odd")
    assert "size 96 is odd\n" in blocks(question.body, "text")


@pytest.mark.parametrize("kind", ["exception", "signal", "hang", "nan", "mismatch"])
@pytest.mark.parametrize("party", ["torch", "user", "fused"])
def test_with_no_repro_and_no_environment(kind, party):
    traceback = (
        'File "/home/marguerite/project/train.py", line 3\nOSError: /home/marguerite/a.csv hf_' + "x1" * 17
    )
    failure = Failure(kind, "python", "OSError", "/home/marguerite/a.csv", traceback=traceback)
    report = Report(
        "unreduced", failure, reason="nothing in /home/marguerite/x reproduced it", blame=Blame(party)
    )
    issue = issue_of(report, environment=None)
    assert blocks(issue.body, "python") == []
    assert blocks(issue.body, "text") == ['File "train.py", line 3\nOSError: <path> <secret>\n']
    advice = "\n".join(advice_of(report))
    assert "marguerite" not in issue.title + issue.body + advice
    assert "gh issue" not in advice and "fresh interpreter" not in issue.body


def test_a_program_that_passed_has_nothing_to_file():
    assert "did not fail" in issue_of(Report("passed")).body
    assert advice_of(Report("passed")) == []


def test_it_says_what_the_repro_holds_of_the_users():
    repro = Program("open('/srv/acme/x.csv')\n", (("data/x.bin", b"1234"),))
    report = replace(
        REPORT, status="partial", reason="the budget ran out", repro=repro, holds_user_source=True
    )
    body = issue_of(report).body
    assert "holds source code and data from the original program" in body
    assert "`data/` folder beside it (4 bytes)" in body
    assert "may not be minimal: the budget ran out." in body
    first, second = advice_of(report)[:2]
    assert "your source and data" in first and "seems to hold a path" in second


@pytest.mark.parametrize("lines", [1, 6_000, 60_000])
def test_the_body_fits_github_and_the_repro_is_whole_or_absent(lines):
    source = "x = 1\n" * lines
    report = replace(
        with_failure(message="word " * 20_000),
        repro=Program(source),
        repro_traceback="first\n" + "`" * 50_000 + "\nframe" * 10_000 + "\nlast",
        native_backtrace="#0 frame\n" * 10_000,
        findings=("<&>" * 1000,) * 50,
        passing=Variant(Program("y = 2\n" * 3000), "when " + "x " * 500),
    )
    issue = issue_of(report)
    assert len(issue.body) < GITHUB_BODY_LIMIT and len(issue.title) <= 256
    assert blocks(issue.body, "python") == ([source] if lines < 60_000 else [])
    assert re.fullmatch(r"first\n.*left out.*\nlast\n", blocks(issue.body, "text")[0], re.S)


@pytest.mark.parametrize("party", ["torch", "user"])
def test_hostile_text_stays_text(party):
    report = replace(
        with_failure(message=HOSTILE.replace("\n", " ")),
        repro_traceback=HOSTILE,
        findings=(HOSTILE,),
        blame=Blame(party, HOSTILE),
        op=HOSTILE,
        passing=replace(REPORT.passing, condition=HOSTILE),
        lines=(Line(Place(HOSTILE, 1, text=HOSTILE), HOSTILE),),
    )
    body = issue_of(report).body
    assert headings(body) == headings(issue_of(replace(REPORT, blame=Blame(party))).body)
    shown = re.sub(r"<!--.*?-->", "", MARKDOWN.render(body))
    assert not re.search("<img|<a |\x1b", shown)
    assert shown.count("</details>") == 1
    assert "@someone" not in re.sub(r"<code.*?</code>", "", shown, flags=re.S)


def test_pytorchs_own_rules_are_told():
    plain = "\n".join(advice_of(REPORT))
    assert "#ai-assisted-development" in plain and "--label" not in plain and "attached" not in plain
    advice = advice_of(replace(REPORT, compiled=True, repro=Program("", (("data/x.bin", b"1"),))))
    assert advice[-1].endswith("--label 'oncall: pt2'")
    assert "template=pt2-bug-report.yml" in advice[-3]
    assert any("no attached file" in line for line in advice)


def test_a_shell_takes_the_gh_line_as_it_was_meant(tmp_path):
    report = with_failure(message=HOSTILE.replace("\n", " "))
    line = advice_of(report, path="my out/it's.md")[-1]
    script = f'gh() {{ printf "%s\\n" "$@"; }}\n{line}'
    words = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, text=True).splitlines()
    title = issue_of(report).title
    assert "$(touch pwned)" in title
    assert words == [
        "issue",
        "create",
        "--repo",
        "pytorch/pytorch",
        "--title",
        title,
        "--body-file",
        "my out/it's.md",
    ]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "terms"),
    [
        ({}, '"Found dtype Double but expected Float"'),
        ({"message": "Expected more than 1 value per channel, got [1, 8]"}, '"Expected more than"'),
        ({"message": ASSERT.replace("2-D", "flat")}, '"Only flat input"'),
        ({"message": ""}, "RuntimeError"),
        ({"kind": "signal", "error": "SIGSEGV"}, "segmentation fault"),
    ],
)
def test_the_search_has_words_that_another_report_would_share(changes, terms):
    link = urlparse(advice_of(with_failure(**changes))[1].strip())
    assert link.path == "/pytorch/pytorch/issues"
    assert parse_qs(link.query) == {"q": [f"is:issue HuberLoss {terms}"]}


@pytest.mark.parametrize(
    ("op", "words"), [("torch.optim.SGD.step", "SGD step"), ("torch.Tensor.view", "view")]
)
def test_a_method_is_searched_for_with_its_class(op, words):
    link = advice_of(replace(with_failure(kind="mismatch"), op=op))[1]
    assert parse_qs(urlparse(link.strip()).query) == {"q": [f"is:issue {words} incorrect"]}


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(TEXT)
def test_escaped_text_reads_back_as_it_was(text):
    [block] = MARKDOWN.parse(fence(text, "text"))
    assert block.content.removesuffix("\n") == printable(text).removesuffix("\n")
    if one_line(text):
        [span] = MARKDOWN.parseInline(code(text))[0].children
        assert (span.type, span.content) == ("code_inline", one_line(text))
        for page in (inline(text), f"- {inline(text)}", f"| {inline(text)} |\n| --- |"):
            [content] = [token for token in MARKDOWN.parse(page) if token.type == "inline"]
            assert {child.type for child in content.children} == {"text"}
            assert "".join(child.content for child in content.children).replace("\u200b", "") == one_line(
                text
            )
