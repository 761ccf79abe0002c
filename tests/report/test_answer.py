"""One report with an edit and a trail, on the screen, in Markdown and in report.json."""

import io
import json
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len
from rich.console import Console

from shapebisect.ci.results import read_result
from shapebisect.model.edit import Edit, Trail, TrailStep
from shapebisect.model.failure import Failure, Place
from shapebisect.model.outcome import Program
from shapebisect.model.report import Blame, Line, Report, Variant
from shapebisect.report import data, diffs, trail
from shapebisect.report.github import step_summary
from shapebisect.report.issue import write_issue
from shapebisect.report.redact import Redactor
from shapebisect.report.terminal import show

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "docs/report.schema.json").read_text())


def at(line, text):
    return Place("model.py", line, text=text)


CAT, HEAD = at(28, "both = torch.cat([text, image])"), at(21, "self.head = nn.Linear(2 * width, classes)")
EDIT = Edit(
    CAT, 28, f"        {CAT.text}", "        both = torch.cat([text, image], dim=1)", "joins features"
)
OTHER = Edit(HEAD, 21, HEAD.text, "self.head = nn.Linear(width, classes)")
TRAIL = Trail(
    given=(
        TrailStep("text", "(32, 48)", at(26, "text = self.words(ids).mean(1)"), (32, 48), "float32"),
        TrailStep("both", "(64, 48)", CAT, (64, 48), "float32", "joins along the batch"),
    ),
    against=(TrailStep("width", "48", at(5, "width = 48")), TrailStep("self.head", "Linear(96, 10)", HEAD)),
)
REPRO = "import torch\n\nx = torch.zeros({})  # was (64, 48){}\ntorch.nn.Linear(2, 1)(x)\n"
REPORT = Report(
    "reduced",
    Failure("exception", "forward", "RuntimeError", "shapes cannot be multiplied (64x48 and 96x10)", 1),
    repro=Program(REPRO.format(1, "")),
    repro_traceback="RuntimeError: shapes cannot be multiplied (1x1 and 2x1)",
    passing=Variant(Program(REPRO.format(2, ", model.py:28")), "when `both` has 96 features"),
    blame=Blame("user", "`head` (Linear) rejects what your code gives it"),
    code="size-conflict",
    lines=(
        Line(CAT, "joins along the batch", "size-conflict", "replayed", EDIT),
        Line(HEAD, "the loss then gets 64 rows for 32 labels", "size-conflict", "observed", OTHER),
    ),
    trail=TRAIL,
)


def fences(markdown, language):
    return [it.content for it in MarkdownIt().parse(markdown) if it.type == "fence" and it.info == language]


def test_the_screen_leads_with_the_edit(snapshot):
    console = Console(file=io.StringIO(), width=80, highlight=False)
    show(console, REPORT, Path("out"), ["repro.py"], [])
    assert console.file.getvalue() == snapshot


@pytest.mark.parametrize("width", [40, 78, 120])
def test_a_long_trail_fits_and_keeps_its_origin_its_slip_and_its_end(width):
    place = Place("some/deep/folder/of/the/project/modeling.py", 1234, text="宽 = " + "f(x) + " * 30)
    steps = [TrailStep(f"self.blocks.{n}.attention.out{n}", f"({n}, 12, 128)", place) for n in range(40)]
    steps[17] = replace(steps[17], slip="swaps the heads and the positions " * 3)
    rows = trail.rows(Trail(tuple(steps)), width)
    text = "\n".join(row for row, _ in rows)
    assert max(cell_len(row) for row, _ in rows) <= width
    assert all(f"({n}, 12, 128)" in text for n in (0, 16, 17, 39)) and "(5, " not in text
    assert "out17" in next(row for row, is_slip in rows if is_slip)


def test_the_issue_and_the_summary_of_ci_hold_the_edit_and_the_diagram(tmp_path, snapshot):
    issue = write_issue(REPORT, None, None, Redactor([tmp_path])).body
    (tmp_path / "report.json").write_text(json.dumps(data.report_json(REPORT, str)))
    summary = step_summary([read_result("train.py", 0, tmp_path, tmp_path / "log")])
    assert fences(issue, "mermaid") == fences(summary, "mermaid")
    assert fences(issue, "mermaid")[0] == snapshot
    edit = "- both = torch.cat([text, image])\n+ both = torch.cat([text, image], dim=1)\n"
    assert fences(summary, "diff") == [edit]
    assert fences(issue, "diff") == [edit, "-x = torch.zeros(1)\n+x = torch.zeros(2)\n"]


def test_a_label_stays_text():
    odd = 'a"] --> evil["<img src=x> $$x$$ %%{init: {}}%% ```\nclick a "b"'
    (diagram,) = fences(trail.mermaid(Trail((TrailStep(odd, "", None),))), "mermaid")
    label = diagram.split("\n")[1].removeprefix('  given0["').removesuffix('"]')
    assert "evil" in label and not set(label) & set('"<>$%`[]{}')


def test_a_line_that_an_edit_adds_is_shown_beside_the_one_that_stays():
    edit = Edit(CAT, 28, "\tloss.backward()", "\tloss.backward()\n\tstate = state.detach()")
    assert diffs.of_edit(edit) == ["  loss.backward()", "+ state = state.detach()"]


def test_the_published_schema_is_current():
    assert data.schema() == SCHEMA, "python -m shapebisect.report.data > docs/report.schema.json"
    jsonschema.Draft202012Validator.check_schema(SCHEMA)


def test_report_json_fits_the_schema(tmp_path):
    written = json.loads(json.dumps(data.report_json(REPORT, Redactor([tmp_path]))))
    stored = json.loads((ROOT / "tests/behaviour/schema-1.result/report.json").read_text())
    for report in (written, stored, data.report_json(Report("passed"), str)):
        jsonschema.validate(report, SCHEMA)
    assert written["trail"]["given"][1]["shape"] == [64, 48]
    assert written["lines"][0]["edit"]["after"] == EDIT.after
    written["lines"][0]["evidence"] = "felt"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(written, SCHEMA)


def test_an_edit_that_holds_a_private_path_is_left_out(tmp_path):
    text = f"torch.load('{tmp_path}/a.pt')"
    line = Line(at(1, text), "", edit=Edit(at(1, text), 1, text, text + ".float()"))
    written = data.report_json(replace(REPORT, lines=(line,)), Redactor([tmp_path]))
    assert written["lines"][0]["edit"] is None and str(tmp_path) not in json.dumps(written)
