import shutil
from dataclasses import asdict

import pytest

from shapebisect.explain import Case, explained
from shapebisect.model.rank import Collective, Rank
from shapebisect.model.report import Report
from shapebisect.probe import capture_file
from shapebisect.target.ranks import read_captures

START = """
        import torch
        import torch.distributed as dist
        dist.init_process_group("gloo")
        rank = dist.get_rank()
"""


@pytest.fixture
def job(project):
    project.env["GLOO_SOCKET_IFNAME"] = "lo"
    return project


def lines_of(report):
    return [line["line"] for line in report["lines"]]


def test_ranks_that_give_different_sizes(job):
    body = """
        rows = torch.randn(21, 8)[rank::2]
        best = rows.argmax(-1)
        dist.all_gather([torch.empty_like(best) for _ in range(2)], best)
    """
    job.write("train.py", START + body)
    report = job.reduce("train.py", "--nproc-per-node", 2)
    assert (report["status"], report["blame"], lines_of(report)) == ("reduced", "user", [6, 8])
    assert "11 rows on rank 0" in report["lines"][0]["why"] or "11 on rank 0" in report["lines"][0]["why"]
    assert "world_size=2" in job.read("out/repro.py")


@pytest.mark.corpus
def test_a_deadlock_is_explained_under_timeout(job):
    body = """
        if rank == 0:
            dist.barrier()
        else:
            __import__("time").sleep(600)
    """
    job.write("train.py", START + body)
    report = job.reduce("train.py", "--nproc-per-node", 2, "--timeout", 8)
    assert (report["status"], report["failure"]["kind"]) == ("reduced", "hang")
    said = "rank 0 is in `barrier` at train.py:7, and rank 1 is in no collective at train.py:9"
    assert report["lines"][0]["why"] == said


@pytest.mark.corpus
def test_a_rank_that_never_comes_because_it_has_ended(job):
    job.write(
        "train.py", START + "        for _ in range(2 + rank):\n            dist.all_reduce(torch.ones(2))\n"
    )
    report = job.reduce("train.py", "--nproc-per-node", 2)
    assert report["status"] == "reduced"
    assert report["lines"][0]["why"] == "rank 1 is in `all_reduce` at train.py:6, and rank 0 has ended"


@pytest.mark.corpus
def test_every_rank_leaves_a_capture_and_no_bystander_is_blamed(job):
    body = """
        if rank == 1:
            torch.ones(2, 3) @ torch.ones(2, 3)
        __import__("time").sleep(600)
    """
    job.write("train.py", START + body)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    assert job.python(*torchrun, *rendezvous, "-m", "shapebisect.record", "train.py").returncode == 1
    bystander, failed = sorted(job.captures(), key=lambda path: "rank1" in path.name)
    for named in (["shapebisect-out"], [bystander, failed]):
        report = job.reduce(*named)
        assert lines_of(report) == [7]
        assert "Rank 1 failed first." in report["findings"]
        assert "dist" not in job.read("out/repro.py")
        shutil.rmtree(job.folder / "out")
    assert job.reduce(bystander, code=1)["lines"] == []


@pytest.mark.corpus
def test_a_job_that_passes(job):
    job.write("train.py", START + "        dist.barrier()\n        dist.destroy_process_group()\n")
    assert job.reduce("train.py", "--nproc-per-node", 2, code=3)["status"] == "passed"


def test_a_script_that_needs_a_launcher_is_told_so(plain):
    plain.write("train.py", "import os\nos.environ['LOCAL_RANK']")
    run = plain.run("reduce", "train.py")
    assert run.returncode == 2
    assert run.stderr.endswith("train.py needs a launcher, which sets LOCAL_RANK: add --nproc-per-node N\n")


def simulate(folder, ranks, odd, began=1000.0):
    """All timed out in their 256th collective, which for one of them is another call."""
    for number in ranks:
        calls = [
            Collective("0", at, "all_reduce", shapes=((8,),), dtypes=("float32",)) for at in range(1, 256)
        ]
        calls.append(Collective("0", 256, "barrier" if number == odd else "broadcast", done=False))
        message = "[gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 9ms for recv operation"
        header = {
            "time": began + 100 + number,
            "failure": {"kind": "exception", "phase": "python", "error": "RuntimeError", "message": message},
            "facts": {},
            "entry": "train.py",
            "rank": asdict(Rank(number, 64, began, collectives=tuple(calls))),
        }
        header["rank"]["collectives"][-1]["stack"] = [{"file": "train.py", "line": 3 if number == odd else 5}]
        capture_file.write(str(folder / f"train-{began:.0f}-rank{number}-1.capture"), header, [])


def test_the_odd_one_of_64_ranks_is_found_and_an_earlier_job_is_left_out(tmp_path):
    simulate(tmp_path, range(60, 64), odd=61, began=10.0)
    simulate(tmp_path, range(63), odd=41)
    capture = read_captures([tmp_path])
    report = explained(Report("unreduced", capture.failure), Case(capture), None)
    assert report.lines[0].why == (
        "rank 41 is in `barrier` at train.py:3, and ranks 0-40, 42-62 are in `broadcast` at train.py:5"
    )
    assert "There is no capture of rank 63, which may have failed earlier." in report.findings
