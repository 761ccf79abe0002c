"""A program that fails at an import."""

import pytest

from tests.lab import said


@pytest.mark.parametrize(
    ("source", "repro"),
    [
        ("import os, not_installed as it", "import not_installed"),
        ("def load():\n    from torch._six import inf\nload()", "from torch._six import inf"),
    ],
)
def test_a_missing_module_is_its_own_repro(lab, source, repro):
    report = lab.reduce(source)
    assert (report.status, report.repro.source, report.blame.party) == ("reduced", repro + "\n", "unclear")
    assert ("--python" in said(report)) == ("torch" not in repro)


def test_a_misspelt_import_gets_the_nearest_name(lab):
    report = lab.reduce("from torch.nn import (\n    ReLU,\n    Linaer,\n)")
    assert (report.repro.source, report.blame.party) == ("from torch.nn import Linaer\n", "user")
    assert "'Linear'" in report.lines[0].why


def test_a_name_that_the_users_module_lacks_is_their_bug_and_no_standalone_repro(lab):
    (lab.folder / "util.py").write_text("x = 1\n")
    report = lab.reduce("import sys; sys.path.insert(0, '.')\nfrom util import y")
    assert (report.failure.error, report.repro, report.blame.party) == ("ImportError", None, "user")
