"""Nothing of the user's is overwritten, and none of their secrets is handed on."""

import sys
import tempfile
from pathlib import Path

import pytest

from shapebisect.model.launch import Launch
from shapebisect.model.outcome import Program
from shapebisect.probe.protocol import WRITES_FILE
from shapebisect.report.folder import ResultFolder
from shapebisect.target.record import Recorder
from shapebisect.target.side_effects import ELSEWHERE, UNKNOWN

RUNS = "os.path.join(os.pardir, 'snur'[::-1])"  # named by no string in the source


@pytest.fixture
def written(tmp_path, monkeypatch):
    """Runs a script that then fails, beside a folder `runs`, and tells what it wrote."""
    for name in ("project", "runs", "temporary", "temporary/shapebisect-run"):
        (tmp_path / name).mkdir()
    (tmp_path / "project/old.pt").touch()
    (tmp_path / "project/helper.py").touch()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setattr(tempfile, "tempdir", None)

    def run(source, *args, reported=True):
        (tmp_path / "project/train.py").write_text(
            f"import helper, os, sys\nprint('step')\n{source}\n{{}}[0]\n"
        )
        launch = Launch("script", "train.py", args, Path(sys.executable), tmp_path / "project")
        recorder = Recorder(launch, tmp_path / "temporary/shapebisect-run", {})
        capture = recorder.run()
        assert capture.failure.error == "KeyError"
        recorder.wind_down()
        if not reported:
            (recorder.folder / WRITES_FILE).unlink()
        return recorder.written(capture, tmp_path / "project/out")

    return run


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts what a process writes")
@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("print('x' * 10**6)", ()),
        ("import tempfile; open(tempfile.mkdtemp() + '/a', 'w').write('x' * 10**6)", ()),
        ("os.remove('old.pt')", ("project",)),
        ("os.rename('old.pt', 'older.pt')", ("older.pt",)),
        ("import sqlite3; sqlite3.connect('../runs/a.db').execute('create table t (x)').close()", ("a.db",)),
        ("os.system('echo 1 > ' + sys.argv[1][6:] + '/last.pt')", ("last.pt",)),
        (f"log = open({RUNS} + '/log', 'w'); log.write('not flushed yet')", ("log",)),
        (f"os.system('head -c 1000000 /dev/zero > ' + {RUNS} + '/last.pt')", (ELSEWHERE,)),
    ],
    ids=["prints", "temporary", "deletes", "renames", "sqlite", "child", "buffered", "unnamed"],
)
def test_a_write_is_seen_whoever_makes_it(written, source, wanted):
    arguments = ["--out=../runs"] if "argv" in source else []
    assert written(source, *arguments) == wanted


def test_where_the_system_keeps_no_count_a_run_is_taken_to_write(written):
    assert written("", reported=False) == (UNKNOWN,)


def test_a_secret_that_the_failure_does_not_need_is_in_no_file(plain):
    plain.write("train.py", "import sys\nraise PermissionError(f'the server refused {sys.argv[2]}')\n")
    report = plain.reduce("train.py", "--", "--db-password", "Sup3rFakePw")
    assert report["failure"]["message"] == "the server refused <secret>"
    for text in (plain.last.stdout, *(path.read_text() for path in plain.folder.glob("out/*"))):
        assert "Sup3rFakePw" not in text


def test_a_repro_names_no_scratch_folder(plain):
    plain.write("train.py", "import os\nlog = os.path.abspath('debug.log')\nint(log[-9:] if log else 0)\n")
    plain.reduce("train.py")
    assert "shapebisect-" not in plain.read("out/repro.py")


def test_the_passing_variant_keeps_its_own_data(tmp_path):
    source = "print(open('data/x.bin').read())"
    repro, passing = (Program(source, (("data/x.bin", data),)) for data in (b"fails", b"passes"))
    ResultFolder(tmp_path / "out", "").save_programs(repro, passing)
    for name, data in (("repro.py", "fails"), ("passing.py", "passes")):
        named = (tmp_path / "out" / name).read_text().split("'")[1]
        assert (tmp_path / "out" / named).read_text() == data


def test_a_paste_that_fails_otherwise_than_it_shows_is_told_so(plain):
    plain.write(
        "report.md", "```python\nsizes = {}\n```\nthen\n```\n>>> sizes['a']\nValueError: too big\n```\n"
    )
    report = plain.reduce("report.md")
    assert (report["failure"]["error"], report["lines"][0]["line"] in (2, 6)) == ("KeyError", True)
    assert any("the text shows, which is ValueError: too big" in it for it in report["findings"])
