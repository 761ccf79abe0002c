"""Record there, reduce here."""

import json
import shutil
import sys
from pathlib import Path

import nbformat
import pytest

from shapebisect.model.errors import UserError
from shapebisect.target.capture_file import MAGIC, read_capture

STORED = Path(__file__).with_name("format-1.capture")


def test_a_capture_is_reduced_after_its_project_is_gone(project):
    project.write("work/labels.txt", "0 1 9 2")
    project.write("work/losses.py", "import torch\ndef loss(a, b):\n    return torch.nn.NLLLoss()(a, b)\n")
    project.write(
        "work/train.py",
        """
        import losses, torch
        labels = torch.tensor([int(word) for word in open("labels.txt").read().split()])
        losses.loss(torch.randn(4, 3), labels)
        """,
    )
    run = project.run("record", "train.py", "--out", "../shapebisect-out", cwd=project.folder / "work")
    assert (run.returncode, "IndexError: Target 9 is out of bounds." in run.stderr) == (1, True)
    shutil.rmtree(project.folder / "work")
    (path,) = project.captures()
    report = project.reduce(path)
    assert report["stats"]["script_runs"] == 0
    assert {"file": "losses.py", "line": 3}.items() <= next(
        line for line in report["lines"] if line["file"] == "losses.py"
    ).items()
    assert "out of bounds" in project.python("out/repro.py").stderr


@pytest.mark.corpus
def test_one_of_two_ranks_fails(project):
    project.write(
        "train.py",
        """
        import signal, torch
        import torch.distributed as dist
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # so that the other rank lives to lose its peer
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 3))
        for step in range(4):
            labels = torch.tensor([0, 7 if (dist.get_rank(), step) == (1, 2) else 1])
            torch.nn.functional.cross_entropy(model(torch.randn(2, 8)), labels).backward()
        """,
    )
    project.env["GLOO_SOCKET_IFNAME"] = "lo"
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    run = project.python(*torchrun, *rendezvous, "-m", "shapebisect.record", "train.py")
    assert run.returncode == 1
    other, failed = sorted(project.captures(), key=lambda path: "rank1" in path.name)
    assert project.reduce(failed)["failure"]["error"] == "IndexError"
    assert "dist" not in project.read("out/repro.py").lower()
    shutil.rmtree(project.folder / "out")
    report = project.reduce(other, code=1)
    assert (report["blame"], report["lines"]) == ("unclear", [])
    assert "another rank" in report["reason"]


def test_a_block_in_a_script(project):
    project.write(
        "train.py",
        """
        import faulthandler, os, shapebisect, torch
        faulthandler.enable()
        with shapebisect.record():
            torch.ones(2) + 1
        try:
            with shapebisect.record():
                torch.zeros(1, requires_grad=True).log().mul(0).sum().backward()
                print("went on", flush=True)
                torch.ones(2, 3) @ torch.ones(2, 3)
        except RuntimeError:
            print("raised as usual", flush=True)
        os.abort()
        """,
    )
    run = project.run("-c", 'ulimit -c 0; exec "$0" train.py', sys.executable, command=["sh"])
    assert run.stdout == "went on\nraised as usual\n"
    assert "Fatal Python error: Aborted" in run.stderr
    found = {it.failure.kind: it for it in project.captures().values()}
    assert found.keys() == {"nan", "exception"}
    assert found["exception"].trace.raiser.place.line == 9


def test_a_block_does_nothing_in_a_run_that_is_recorded_already(plain):
    plain.write("train.py", "import shapebisect\nwith shapebisect.record():\n    {}['missing']\n")
    assert plain.run("record", "train.py").returncode == 1
    assert [it.failure.error for it in plain.captures().values()] == ["KeyError"]


@pytest.mark.corpus
def test_a_block_in_a_live_kernel(project):
    cells = [
        "import shapebisect, torch",
        "def square(x):\n    return x @ x",
        "with shapebisect.record():\n    square(torch.ones(4, 3))",
        "print(square(torch.ones(1, 1)).item())",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    project.write("live.ipynb", nbformat.writes(notebook))
    project.write(
        "../execute.py",
        """
        import nbclient, nbformat
        cells = nbclient.execute(nbformat.read("live.ipynb", 4), allow_errors=True).cells
        print(cells[2].outputs[-1].ename, cells[3].outputs[0].text)
        """,
    )
    assert project.python("../execute.py").stdout.split() == ["RuntimeError", "1.0"]
    (path,) = project.captures()
    line = project.reduce(path)["lines"][0]
    assert (line["cell"], line["line"]) == (2, 2)


def test_a_parents_capture_leads_to_that_of_its_child(plain):
    plain.write(
        "train.py",
        """
        import multiprocessing
        def work(key):
            return {"lr": 1}[key]
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(work, ["rl"])
        """,
    )
    plain.run("record", "train.py")
    (parent,) = [path for path in plain.captures() if "child" not in path.name]
    assert 3 in [line["line"] for line in plain.reduce(parent, code=1)["lines"]]


def test_a_torn_or_damaged_capture_is_refused(plain):
    whole = STORED.read_bytes()
    flipped = whole[:-1] + bytes([whole[-1] ^ 1])
    for content in [*(whole[:end] for end in range(0, len(whole), 97)), whole[:-1], whole + b"\0", flipped]:
        with pytest.raises(UserError, match="cut short or damaged"):
            read_capture(plain.write("torn.capture", content))
    assert "torn.capture is not a whole capture" in plain.refusal("reduce", "torn.capture")


def test_a_capture_of_a_newer_format_is_refused(plain):
    header = json.dumps({"format": 2}).encode()
    plain.write("new.capture", MAGIC + len(header).to_bytes(8, "little") + header)
    assert "upgrade" in plain.refusal("reduce", "new.capture")
