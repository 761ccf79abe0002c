import sys
import venv

import pytest

FAILS = "print('ran')\n{}['missing']\n"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["absent.py"], "cannot read absent.py: No such file"),
        (["package"], "is a folder"),
        (["/dev/null"], "not a regular file"),
        (["broken.py"], "broken.py:2: SyntaxError"),
        (["imports.py"], "broken.py:2: SyntaxError"),
        (["binary.py"], "binary.py"),
        (["wide.py"], "wide.py is saved as UTF-16"),
        (["-m", "broken"], "broken.py:2: SyntaxError"),
        (["-m", "absent.train"], "no module named absent.train"),
        (["-m", "package"], "no module named package.__main__"),
        (["train.py", "--python", "absent"], "no such program"),
        (["train.py", "--python", "/bin/sh"], "does not run as Python"),
        (["train.py", "--python", "true"], "does not run as Python"),
        (["train.py", "--out", "train.py/out"], "cannot write to train.py/out"),
        (["train.py", "--out", "package"], "is not an empty folder"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_input_gets_one_line_and_changes_nothing(plain, args, words):
    plain.write("train.py", FAILS)
    plain.write("broken.py", "x = 1\ndef f(:\n")
    plain.write("imports.py", "import broken\n")
    plain.write("binary.py", b"\x7fELF\0\xff")
    plain.write("wide.py", FAILS.encode("utf-16"))
    plain.write("package/__init__.py", "")
    plain.env["PYTHONDONTWRITEBYTECODE"] = "1"
    before = sorted(plain.folder.rglob("*"))
    assert words in plain.refusal("reduce", *args)
    assert sorted(plain.folder.rglob("*")) == before


@pytest.mark.parametrize("command", ["reduce", "record"])
def test_an_interpreter_without_torch(project, command):
    project.write("train.py", FAILS)
    venv.create(project.root / "bare", symlinks=True)
    assert "has no torch" in project.refusal(
        command, "train.py", "--python", project.root / "bare/bin/python"
    )


def test_record_refuses_before_the_run_what_would_fail_after_it(plain):
    plain.write("train.py", FAILS)
    plain.write("broken.py", "def f(:\n")
    assert "cannot write to train.py/out" in plain.refusal("record", "train.py", "--out", "train.py/out")
    assert "broken.py:1: SyntaxError" in plain.refusal("record", "broken.py")
    assert "no module named absent" in plain.refusal("record", "-m", "absent")


def test_help_imports_neither_torch_nor_libcst(project):
    run = project.run("-X", "importtime", "-m", "shapebisect", "--help", command=[sys.executable])
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "reduce" in run.stdout
    assert "typer" in imported
    assert not imported & {"torch", "libcst"}
