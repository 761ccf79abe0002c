"""`--fix` on real programs: the patch, what it is said to have shown, and the user's files."""

import json
import subprocess
import sys
import textwrap

import pytest

from shapebisect.fix.texts import DoesNotApply, diff_of, edited
from shapebisect.model.edit import Edit
from shapebisect.model.failure import Place

TRAINING = """
torch.manual_seed(0)
words, pixels, head = nn.Linear(3, 6), nn.Linear(4, 6), nn.Linear(2 * 6, 2)
optimizer = torch.optim.SGD([*words.parameters(), *pixels.parameters(), *head.parameters()], lr=0.1)
for step in range(STEPS):
    text, image = words(torch.randn(5, 3)), pixels(torch.randn(5, 4))
    both = torch.cat([text, image])
    loss = F.cross_entropy(head(both), torch.tensor([0, 1, 1, 0, 1]))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


def apply(patch, folder):
    subprocess.run(["git", "apply"], input=patch.encode(errors="surrogateescape"), cwd=folder, check=True)


def files_in(folder):
    return {str(it.relative_to(folder)): it.read_bytes() for it in folder.rglob("*") if it.is_file()}


def test_a_proved_patch_makes_the_program_pass(lab):
    report = lab.reduce(TRAINING.replace("STEPS", "3"), fix=True)
    patch = report.fix.patch
    assert (patch.evidence, patch.ran) == ("proved", "ran to its end, through 3 steps")
    assert report.lines[0].evidence == "proved"
    assert "dim=1" not in lab.source
    apply(patch.diff, lab.folder)
    assert "torch.cat([text, image], dim=1)" in lab.source
    assert lab.run_alone().status == "passed"


@pytest.mark.corpus
def test_a_long_job_is_stopped_some_steps_past_the_failure(lab):
    patch = lab.reduce(TRAINING.replace("STEPS", "10**9"), fix=True).fix.patch
    assert patch.ran == f"ran for {patch.steps:,} steps past the failure, and was then stopped"


def test_one_edit_uncovers_the_next(lab):
    report = lab.reduce(
        """
        head = nn.Linear(3, 2)
        logits = head(torch.ones(4, 3, dtype=torch.float64))
        labels = torch.tensor([0.0, 1.0, 1.0, 0.0])
        print(F.cross_entropy(logits, labels))
        """,
        fix=True,
    )
    apply(report.fix.patch.diff, lab.folder)
    assert len(report.fix.patch.edits) == 2
    assert lab.run_alone().status == "passed"


def test_an_edit_after_which_the_loss_is_nan_is_no_patch(lab):
    report = lab.reduce(
        """
        head = nn.Linear(3, 1)
        rows = torch.ones(4, 3, dtype=torch.float64)
        (head(rows).sum() * 0).log().mul(0).backward()
        """,
        fix=True,
    )
    assert report.fix.patch is None
    assert "not finite" in report.fix.reason
    assert report.lines[0].edit is None


def test_edits_that_the_evidence_does_not_tell_apart_are_all_shown(lab):
    fix = lab.reduce(
        """
        torch.manual_seed(0)
        first = nn.Linear(3, 20)
        second = nn.Linear(30, 2)
        print(second(first(torch.ones(4, 3))).sum())
        """,
        fix=True,
    ).fix
    afters = {it.edits[0].after for it in (fix.patch, *fix.alternatives)}
    assert afters == {"first = nn.Linear(3, 30)", "second = nn.Linear(20, 2)"}


def test_checkpoints_are_left_as_one_plain_run_leaves_them(tmp_path):
    program = """
        import os, shutil, sys, torch
        elsewhere = sys.argv[1]
        def save(number):
            for folder in ("runs", elsewhere):
                torch.save(number, f"{folder}/{number}.pt")
                os.replace(f"{folder}/{number}.pt", f"{folder}/last.pt")
                with open(f"{folder}/log.txt", "a") as log:
                    log.write(f"{number}\\n")
        save(1)
        rows = torch.ones(4, 3, dtype=torch.float64)
        torch.nn.Linear(3, 1)(rows)
        save(2)
        for folder in ("runs", elsewhere):
            os.remove(f"{folder}/best.pt")
            shutil.rmtree(f"{folder}/old")
    """
    left = {}
    for way in ("plain", "tool"):
        project, elsewhere = tmp_path / way / "project", tmp_path / way / "elsewhere"
        for folder in (project / "runs", elsewhere):
            (folder / "old").mkdir(parents=True)
            (folder / "best.pt").write_text("best")
            (folder / "old/0.pt").write_text("old")
        (project / "train.py").write_text(textwrap.dedent(program))
        tool = ["-m", "shapebisect", "reduce", "--fix", "--python", sys.executable, "--out", tmp_path / "out"]
        command = ["train.py", elsewhere] if way == "plain" else [*tool, "train.py", "--", elsewhere]
        subprocess.run([sys.executable, *command], cwd=project, stdin=subprocess.DEVNULL, capture_output=True)
        left[way] = files_in(tmp_path / way)
    assert left["tool"] == left["plain"]
    assert json.loads((tmp_path / "out/report.json").read_text())["fix"]["evidence"] == "proved"


@pytest.mark.parametrize(
    "content",
    [
        b"a = 1\nb = 2  # two\n",
        b"a = 1\r\nb = 2  # two\r\nc = 3",
        b"\xef\xbb\xbfa = 1\nb = 2  # two",
        "# coding: latin-1\nb = 2  # two\n# \xe9\n".encode("latin-1"),
    ],
)
def test_a_patch_changes_no_other_byte(tmp_path, content):
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    folder = tmp_path / "inner"
    folder.mkdir()
    (folder / "my model.py").write_bytes(content)
    edit = Edit(Place("my model.py", 2), 2, "b = 2  # two", "b = 5  # two")
    apply(diff_of(folder, edited(folder, [edit])), folder)
    assert (folder / "my model.py").read_bytes() == content.replace(b"b = 2", b"b = 5")


@pytest.mark.parametrize("indent", [None, 1, 2])
@pytest.mark.parametrize("source", [["x = 1\n", "y = 'é'"], "x = 1\ny = 'é'"])
def test_a_notebook_keeps_its_form(tmp_path, indent, source):
    def notebook(last):
        cells = [{"cell_type": "code", "source": it} for it in (source, last)]
        return json.dumps({"cells": cells}, indent=indent, ensure_ascii=False)

    (tmp_path / "a.ipynb").write_text(notebook(source), encoding="utf-8")
    edit = Edit(Place("a.ipynb", 1, cell=2), 1, "x = 1", "x = 7")
    wanted = json.loads(json.dumps(source).replace("x = 1", "x = 7"))
    assert edited(tmp_path, [edit])["a.ipynb"].decode() == notebook(wanted)


def test_a_file_that_has_changed_since_the_run_is_not_patched(tmp_path):
    (tmp_path / "a.py").write_text("b = 3\n")
    with pytest.raises(DoesNotApply, match="has changed"):
        edited(tmp_path, [Edit(Place("a.py", 1), 1, "b = 2", "b = 5")])
