import subprocess
import sys

import pytest

ASSERT = 'n > 0 INTERNAL ASSERT FAILED at "{}/Op.cpp":{}, please report a bug to PyTorch.'


@pytest.mark.parametrize(
    ("source", "failure", "code", "said"),
    [
        ("pass", {"message": "bad size 3"}, 0, "passes"),
        ("raise RuntimeError('bad size 12')", {"message": "bad size 3"}, 1, "same failure"),
        ("raise RuntimeError('bad dtype')", {"message": "bad size 3"}, 125, "another error"),
        ("import not_built_yet", {"message": "bad size 3"}, 125, "another error"),
        ("raise SystemExit(1)", {"message": "bad size 3"}, 125, "another error"),
        (
            f"raise RuntimeError({ASSERT.format('/home/dev/pytorch/aten/src', 9)!r})",
            {"message": ASSERT.format("aten/src", 7)},
            1,
            "same failure",
        ),
        ("import os; os.abort()", {"kind": "signal", "error": "SIGABRT"}, 1, "same failure"),
        ("import os; os.abort()", {"kind": "signal", "error": "SIGSEGV"}, 125, "another error"),
    ],
)
def test_exit_codes(tool, result_folder, source, failure, code, said):
    done = tool("check", result_folder(source, **failure), "--python", sys.executable)
    assert (done.returncode, done.stdout.partition(":")[0].strip()) == (code, said)


@pytest.mark.parametrize(("kind", "code"), [("hang", 1), ("exception", 125)])
def test_a_timeout_is_bad_only_for_a_hang(tool, result_folder, kind, code):
    folder = result_folder("import time\ntime.sleep(600)", kind=kind)
    assert tool("check", folder, "--python", sys.executable, "--timeout", "2").returncode == code


def test_a_slow_import_is_not_the_hang(tool, result_folder, bare):
    bare.add_torch("import time\ntime.sleep(600)")
    folder = result_folder("import torch", kind="hang")
    assert tool("check", folder, "--python", bare.python, "--timeout", "3").returncode == 125


def test_the_repro_has_its_data(tool, result_folder):
    folder = result_folder("raise RuntimeError(open('data/' + 'x.bin').read())", message="from the file")
    (folder / "data").mkdir()
    (folder / "data/x.bin").write_text("from the file")
    assert tool("check", folder, "--python", sys.executable).returncode == 1


def test_no_mistake_marks_a_commit_as_bad(tool, result_folder):
    folder = result_folder("pass")
    mistakes = [[], [folder, "--typo"], [folder / "repro.py"], [folder, "--python", "no-such-python"]]
    assert [tool("check", *args).returncode for args in mistakes] == [125] * len(mistakes)
    mistyped = '{"schema": 1, "failure": {"kind": "nan", "phase": "forward", "error": "E", "message": []}}'
    for torn in ('{"schema": 1, "fail', '{"schema": 2}', '{"schema": 1}', mistyped, "[" * 100_000):
        (folder / "report.json").write_text(torn)
        done = tool("check", folder)
        assert (done.returncode, done.stderr.count("\n")) == (125, 1)


def test_git_bisect_run_finds_the_commit(result_folder, bare, tmp_path):
    checkout = tmp_path / "checkout"
    checkout.mkdir()
    bare.write("checkout.pth", f"import sys; sys.dont_write_bytecode = True\n{checkout}\n")

    def git(*args):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *map(str, args)]
        return subprocess.check_output(command, cwd=checkout, text=True)

    git("init", "-q")
    bug = "raise RuntimeError('bad size 3')"
    for index, source in enumerate(["pass", "pass", "does not build", "pass", bug, bug]):
        (checkout / "torch.py").write_text(f"{source}  # {index}\n")
        git("add", "torch.py")
        git("commit", "-qm", f"change {index}")
    git("bisect", "start", "HEAD", "HEAD~5")
    folder = result_folder("import torch", message="bad size 3")
    git("bisect", "run", sys.executable, "-m", "shapebisect", "check", folder, "--python", bare.python)
    assert git("log", "-1", "--format=%s", "refs/bisect/bad") == "change 4\n"
