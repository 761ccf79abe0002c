"""Signals, spent budgets, killed processes and full disks."""

import shlex
import signal
import subprocess
import sys

import pytest

SLEEPS = """
    import pathlib, signal, subprocess, sys, time
    def save(number, frame):
        time.sleep(0.5)
        pathlib.Path("checkpoint").write_text(signal.Signals(number).name)
        sys.exit(1)
    signal.signal(signal.SIGINT, save)
    signal.signal(signal.SIGTERM, save)
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    pathlib.Path("started").touch()
    time.sleep(600)
"""
FAILS = "rates = {'lr': 1}\nscale = 2\nprint(scale)\nrates['rl']\n"
# Holds up the first candidate after there is a best one, or the fresh interpreter, until the gate is removed.
GATE = """
    import os, sys, time
    def hold():
        gate = os.path.join(os.environ["PROJECT"], "gate")
        if "HOLD_ALL" in os.environ or not os.path.exists(gate + "d"):
            open(gate + "d", "w").close()
            open(gate, "w").close()
            while os.path.exists(gate):
                time.sleep(0.05)
    def in_candidate():
        if os.path.exists(os.path.join(os.environ["PROJECT"], "out/repro.py")):
            hold()
    arguments = " ".join(sys.orig_argv)
    if os.environ["STAGE"] == "reducing" and "runner.server" in arguments:
        os.register_at_fork(after_in_child=in_candidate)
    elif os.environ["STAGE"] == "verifying" and ("runner.confine" in arguments or "repro.py" in arguments):
        hold()
"""


def held_at(project, stage, *args):
    project.write("train.py", FAILS)
    project.write("../site/sitecustomize.py", GATE)
    project.env.update(STAGE=stage, PROJECT=str(project.folder))
    process = project.start("reduce", "train.py", "--out", "out", "--jobs", 1, *args)
    project.wait_for("gate")
    return process


def test_an_interrupt_keeps_the_warning_of_what_the_repro_holds(plain):
    process = held_at(plain, "verifying")
    process.send_signal(signal.SIGINT)
    run = plain.finish(process)
    assert (run.returncode, "The repro holds some of your source" in run.stdout) == (130, True)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupted_script_gets_the_signal_and_time_to_save(plain, name):
    plain.write("train.py", SLEEPS)
    process = plain.start("reduce", "train.py")
    plain.wait_for("started")
    process.send_signal(getattr(signal, name))
    run = plain.finish(process)
    assert (run.returncode, len(run.stderr.splitlines())) == (130, 1), run.stderr
    assert plain.read("checkpoint") == name
    assert not (plain.folder / "shapebisect-out").exists()
    plain.assert_nothing_is_left()


@pytest.mark.parametrize("name", ["SIGINT", pytest.param("SIGTERM", marks=pytest.mark.corpus)])
@pytest.mark.parametrize("stage", ["reducing", "verifying"])
def test_an_interrupt_leaves_the_best_result_so_far(plain, stage, name):
    process = held_at(plain, stage)
    for _ in range(2):
        process.send_signal(getattr(signal, name))
    run = plain.finish(process)
    assert run.returncode == 130, run.stderr
    assert (plain.report()["status"], "not verified" in plain.report()["reason"]) == ("partial", True)
    assert "KeyError: 'rl'" in plain.python("out/repro.py").stderr
    assert "KeyError" in plain.read("out/issue.md")
    plain.assert_nothing_is_left()


def test_a_spent_budget_leaves_a_verified_result(plain):
    plain.env["HOLD_ALL"] = "1"
    run = plain.finish(held_at(plain, "reducing", "--budget", 6))
    assert (run.returncode, plain.report()["status"]) == (0, "partial"), run.stderr
    assert plain.report()["reason"] == "the budget of 6 s was spent"
    assert "verified in a fresh interpreter" in run.stdout
    plain.assert_nothing_is_left()


def test_a_killed_runner_is_replaced(plain):
    process = held_at(plain, "reducing")
    servers = [it for it in plain.processes() if "runner.server" in it.cmdline() and it.ppid() == process.pid]
    assert len(servers) == 1
    servers[0].kill()
    assert (plain.finish(process).returncode, plain.report()["status"]) == (0, "reduced")
    plain.assert_nothing_is_left()


def test_a_killed_tool_leaves_no_process(plain):
    plain.write("train.py", SLEEPS)
    process = plain.start("reduce", "train.py")
    plain.wait_for("started")
    process.kill()
    plain.finish(process)
    plain.assert_nothing_is_left()
    assert plain.read("checkpoint") == "SIGTERM"


def on_small_disk(project, folder, *args, options="size=1m"):
    """Run the tool with a tmpfs on the folder, in a mount namespace of its own."""
    folder.mkdir(exist_ok=True)
    mount = f"mount -t tmpfs -o {options} tmpfs {shlex.quote(str(folder))}"
    command = ["unshare", "-rm", "sh", "-c", f'{mount} && exec "$@"', "sh"]
    if sys.platform != "linux" or subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("needs a private mount namespace")
    run = project.run(*args, command=[*command, *project.tool])
    project.assert_nothing_is_left()
    assert run.returncode == 2, run.stderr
    assert "shapebisect/" not in run.stderr
    return run


def filling(path):
    return f"import os\nos.system('cat /dev/zero > {path} 2>/dev/null')\n"


def test_a_full_result_folder_gets_the_repro_printed(plain):
    plain.write("train.py", FAILS)
    run = on_small_disk(
        plain, plain.folder / "disk", "reduce", "train.py", "--out", "disk/out", options="nr_inodes=3"
    )
    assert "No space left on device; the repro is printed" in run.stderr.splitlines()[-1]
    assert "['rl']" in run.stdout


def test_a_temporary_folder_that_fills_up_while_reducing_keeps_the_best_so_far(plain):
    plain.write("train.py", FAILS)
    fill = f"os.system('cat /dev/zero > {plain.temporary}/big 2>/dev/null')"
    plain.write("../site/sitecustomize.py", GATE.replace("gate = os.path", f"return {fill}; os.path"))
    plain.env.update(STAGE="reducing", PROJECT=str(plain.folder))
    run = on_small_disk(plain, plain.temporary, "reduce", "train.py", "--out", "out", "--jobs", 1)
    assert "no space left" in run.stderr.splitlines()[-1].lower()
    assert "KeyError: 'rl'" in plain.python("out/repro.py").stderr


def test_a_full_disk_under_the_output_loses_no_result(plain):
    plain.write("train.py", "{}['missing']\n")
    with open("/dev/full", "w") as full:
        plain.reduce("train.py", stdout=full, code=2)
    assert plain.last.stderr.endswith("cannot print the result: No space left on device; it is in out\n")
    assert "missing" in plain.read("out/repro.py")


def test_a_read_only_result_folder(plain):
    plain.write("train.py", FAILS)
    run = on_small_disk(plain, plain.folder / "disk", "reduce", "train.py", "--out", "disk", options="ro")
    assert run.stderr == "shapebisect: cannot write to disk: Read-only file system\n"


def test_a_full_temporary_folder_stops_it_before_the_script_runs(plain):
    plain.write("train.py", FAILS)
    run = on_small_disk(plain, plain.temporary, "reduce", "train.py", options="size=16k")
    assert (run.stdout, "no space left" in run.stderr) == ("", True)


def test_a_temporary_folder_that_fills_up_is_not_taken_for_the_failure(plain):
    plain.write("train.py", filling(plain.temporary / "big") + FAILS)
    run = on_small_disk(plain, plain.temporary, "reduce", "train.py")
    assert "KeyError: 'rl'" in run.stderr
    assert run.stderr.splitlines()[-1].endswith(
        f"cannot be saved in {plain.temporary}: No space left on device"
    )
