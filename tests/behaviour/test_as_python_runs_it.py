import json
import subprocess
import sys

import pytest

SURROUNDINGS = """
    import json, os, pickle, sys, threading
    import dis, __main__
    assert pickle.loads(pickle.dumps(open)) is open
    print(json.dumps([
        __name__, __file__, __package__, __spec__ and __spec__.name, type(__loader__).__name__,
        vars(__main__) is globals(), sorted(globals()), sys.argv, sys.path, os.getcwd(), dis.__file__,
        [name in sys.modules for name in ("torch", "numpy", "typer", "psutil")], threading.active_count(),
    ]))
"""
ARGS = ["--out", "two words", "--", "-m", ""]


@pytest.mark.parametrize("target", [["tools/show.py"], ["-m", "tools.show"]], ids=["script", "module"])
def test_the_program_sees_what_it_would_under_python(plain, target):
    plain.write("tools/show.py", SURROUNDINGS)
    plain.write("tools/dis.py", "")  # the probe imports the standard one
    expected = json.loads(plain.python(*target, *ARGS).stdout)
    for run in (
        plain.run("reduce", "--timeout", 60, *target, "--", *ARGS),
        plain.run("record", *target, "--", *ARGS),
        plain.python("-m", "shapebisect.record", *target, *ARGS),
    ):
        assert json.loads(run.stdout.splitlines()[0]) == expected, run.stderr
    assert not plain.captures()


@pytest.mark.parametrize(
    ("start", "encoding"),
    [pytest.param("\ufeff# é", "utf-8", marks=pytest.mark.corpus), ("# -*- coding: latin-1 -*-", "latin-1")],
    ids=["bom", "coding"],
)
def test_an_untidy_file_under_an_untidy_name(project, start, encoding):
    lines = [start, "import torch", "def f(größe):", "\treturn größe @ größe  # é", "f(torch.ones(4, 3))", ""]
    name = "mein [Projekt] ü/trai ning 训练.py"
    project.write(name, "\r\n".join(lines).encode(encoding))
    if encoding != "utf-8":
        project.env.update(LC_ALL="C", PYTHONIOENCODING="ascii")
    report = project.reduce(name)
    assert (report["lines"][0]["file"], report["lines"][0]["line"]) == (name, 4)
    assert "shapes cannot be multiplied" in project.python("out/repro.py").stderr


def test_a_console_script_of_an_editable_install_through_a_wrapper(plain):
    plain.write("../library/src/trainer.py", "def main():\n    rates = {'lr': 1}\n    return rates['rl']\n")
    origin = {"url": (plain.root / "library").as_uri(), "dir_info": {"editable": True}}
    plain.write("../site/trainer-1.dist-info/direct_url.json", json.dumps(origin))
    plain.program(
        "../bin/train", "#!/usr/bin/env python\nimport sys\nfrom trainer import main\nsys.exit(main())\n"
    )
    path = f"{plain.env.pop('PYTHONPATH')}:{plain.root}/library/src"
    wrapper = plain.program(
        "../bin/wrapped", f'#!/bin/sh\necho hello\nPYTHONPATH={path} {sys.executable} "$@"\n'
    )
    report = plain.reduce("train", "--python", wrapper)
    assert report["failure"]["error"] == "KeyError"
    assert (report["lines"][0]["file"], report["lines"][0]["line"]) == ("../library/src/trainer.py", 3)


def test_own_counts_an_installed_package_as_the_users(plain):
    plain.write("../site-packages/vendor.py", "def main():\n    return {'lr': 1}['rl']\n")
    plain.write("train.py", "import vendor\nvendor.main()\n")
    plain.env["PYTHONPATH"] += f":{plain.root}/site-packages"
    assert plain.reduce("train.py", "--own", "vendor")["lines"][0]["file"] == "../site-packages/vendor.py"


@pytest.mark.corpus
def test_a_script_that_does_everything_at_once(project):
    """It prints a gigabyte, reads stdin, changes directory, forks, and leaves training to a thread."""
    project.write("elsewhere/keep", "")
    project.write(
        "train.py",
        """
        import os, sys, threading, time
        width = int(input())
        if os.fork() == 0:
            os.setsid()
            time.sleep(600)
        for _ in range(1024):
            sys.stdout.buffer.write(bytes(1 << 20))
        os.chdir("elsewhere")
        import torch

        def train():
            time.sleep(0.3)
            torch.nn.Linear(8, 2)(torch.ones(4, width))

        threading.Thread(target=train).start()
        sys.exit(0)
        """,
    )
    project.env["SHAPEBISECT_NO_FORK"] = "1"
    with project.write("../typed", "5\n").open() as typed:
        report = project.reduce("train.py", stdin=typed, stdout=subprocess.DEVNULL)
    assert "4x5 and 8x2" in report["failure"]["message"]
    assert (report["lines"][0]["file"], report["lines"][0]["line"]) == ("train.py", 13)
    assert "Linear" in project.read("out/repro.py")


def test_attempts_run_it_until_it_fails_and_each_reads_stdin_anew(plain):
    plain.write(
        "train.py",
        """
        with open("runs", "a") as file:
            file.write(input())
        assert len(open("runs").read()) < 3
        """,
    )
    with plain.write("../typed", "x\n").open() as typed:
        plain.run("reduce", "train.py", "--attempts", 5, "--out", "out", stdin=typed)
    assert plain.read("runs") == "xxx"
    assert "The script passed 2 times before it failed." in plain.report()["findings"]


def test_two_runs_in_one_folder_at_once(plain):
    plain.write("train.py", "import sys\nraise {'a': KeyError, 'b': IndexError}[sys.argv[1]]('wrong')\n")
    started = [plain.start("reduce", "train.py", "--", name) for name in "ab"]
    assert [plain.finish(process).returncode for process in started] == [0, 0]
    errors = {plain.report(f"shapebisect-out/{name}")["failure"]["error"] for name in ("train", "train-2")}
    assert errors == {"KeyError", "IndexError"}
    plain.assert_nothing_is_left()


def test_a_file_that_the_script_writes_into_the_result_folder_survives(plain):
    plain.write("train.py", "open('out/report.json', 'w').write('mine')\n{}['missing']\n")
    run = plain.run("reduce", "train.py", "--out", "out")
    assert run.returncode == 2
    assert "something else has written" in run.stderr.splitlines()[-1]
    assert plain.read("out/report.json") == "mine"
    assert "missing" in plain.read("out/repro.py")
