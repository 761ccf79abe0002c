"""Which failure a program's way of ending stands for."""

import resource
import signal
import sys
import textwrap

import pytest

PRELUDE = "import logging, os, sys, traceback\ndef train():\n    {}['missing']\n"
OVER_THE_EXCEPTION = {
    "exit in the handler": "try: train()\nexcept Exception: sys.exit(3)",
    "os._exit in the handler": "try: train()\nexcept Exception: os._exit(3)",
    "a helper that exits": "def die(): sys.exit(3)\ntry: train()\nexcept Exception: die()",
    "a returned status": """
        def main():
            try:
                train()
            except Exception:
                logging.exception("failed")
                return 3
            finally:
                print("cleaning up")
            return 0
        status = main()
        print("done")
        sys.exit(status)""",
    "a returned flag, through a with": """
        def main():
            with open(__file__):
                try:
                    train()
                except Exception:
                    traceback.print_exc()
                    return False
        if not main():
            sys.exit(3)""",
    "a list of failures": """
        failed = []
        def job(name):
            try:
                train()
            except Exception:
                logging.exception(name)
                failed.append(name)
            print("next")
        job("a")
        if failed:
            sys.exit(3)""",
    "retries": """
        for attempt in range(2):
            try:
                sys.exit(train())
            except KeyError:
                logging.exception("again")
        sys.exit(3)""",
}
FOR_ANOTHER_REASON = {
    "never logged": "try: train()\nexcept Exception: pass\nsys.exit(3)",
    "a fallback that runs inside the handler": """
        def from_scratch():
            if not os.path.exists("data"):
                sys.exit(3)
        try:
            train()
        except KeyError:
            from_scratch()""",
    "a later check": """
        try:
            train()
        except Exception:
            logging.exception("optional")
        if not os.path.exists("data"):
            sys.exit(3)""",
    "later work": """
        try:
            train()
        except Exception:
            traceback.print_exc()
        print("going on")
        os._exit(3)""",
    "a fallback, then a returned status": """
        def has_extra():
            try:
                return train()
            except Exception:
                logging.exception("optional")
                return False
        def main():
            extra = has_extra()
            accuracy = 0.6 if extra else 0.5
            if accuracy < 0.9:
                return 3
        sys.exit(main())""",
}


def recorded_failure(project, body):
    project.write("train.py", PRELUDE + textwrap.dedent(body))
    run = project.python("-m", "shapebisect.record", "train.py")
    assert run.returncode == 3, run.stderr
    (capture,) = project.captures().values()
    return capture.failure


@pytest.mark.parametrize("name", OVER_THE_EXCEPTION)
def test_an_exit_over_an_exception_is_that_exception(plain, name):
    failure = recorded_failure(plain, OVER_THE_EXCEPTION[name])
    assert (failure.error, failure.stack[0].line) == ("KeyError", 3)


@pytest.mark.parametrize("name", FOR_ANOTHER_REASON)
def test_an_exception_that_was_gone_on_from_is_not_the_failure(plain, name):
    failure = recorded_failure(plain, FOR_ANOTHER_REASON[name])
    assert (failure.error, failure.message) == ("SystemExit", "exit status 3")
    assert "exit(" in failure.stack[0].text


@pytest.mark.parametrize(("ending", "error"), [("survives", "SystemExit"), ("train", "KeyError")])
def test_a_child_is_blamed_only_for_what_it_died_of(plain, ending, error):
    body = f"""
        import multiprocessing
        def survives():
            for _ in range(5):
                try:
                    [][0]
                except IndexError:
                    logging.exception("skipped")
        def work():
            survives()
            {ending}()
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join()
        sys.exit(3)"""
    plain.write("train.py", PRELUDE + textwrap.dedent(body))
    assert plain.reduce("train.py", code=1)["failure"]["error"] == error


def test_os_exit_with_zero_has_passed(plain):
    plain.write("train.py", "import os\nos._exit(0)\n")
    assert plain.reduce("train.py", code=3)["status"] == "passed"


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_kill_is_no_crash(plain, wrapped):
    plain.write("train.py", "import os\nos.kill(os.getpid(), 9)\n")
    wrapper = plain.program("../wrapped", f'#!/bin/sh\n{sys.executable} "$@"\nexit $?\n')
    report = plain.reduce("train.py", *["--python", wrapper] * wrapped, code=1)
    assert (report["failure"]["error"], report["status"]) == ("SIGKILL", "unreduced")
    assert "no crash" in report["reason"]


def test_a_crash_leaves_no_core_file(plain):
    def allow_cores():
        resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)

    plain.write(
        "train.py", "import os, resource\nprint(resource.getrlimit(resource.RLIMIT_CORE))\nos.abort()\n"
    )
    plain.env.update(PYTHONUNBUFFERED="1", PATH=str(plain.folder))  # without gdb, which is slow
    assert plain.reduce("train.py", preexec_fn=allow_cores)["failure"]["error"] == "SIGABRT"
    assert plain.last.stdout.startswith("(0, ")
    assert not list(plain.root.rglob("core*"))


def test_a_recorded_crash_still_dies_by_its_signal(plain):
    plain.write(
        "train.py", "import os, resource\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\nos.abort()\n"
    )
    assert plain.run("record", "train.py").returncode == -signal.SIGABRT
    assert [it.failure.stack[0].line for it in plain.captures().values()] == [3]


def test_a_crash_that_allows_no_capture_is_caught_just_before_in_a_second_run(project):
    project.write(
        "../site-packages/damaging.py",
        """
        import _thread, os, torch
        def check(x):
            if x.sum() < 0:
                _thread.start_new_thread = None  # the handler can do no more, as with a corrupt heap
                os.abort()
            return x.clone()
        library = torch.library.Library("damaging", "DEF")
        library.define("check(Tensor x) -> Tensor")
        library.impl("check", check, "CPU")
        """,
    )
    project.write(
        "train.py",
        "import damaging, torch\nfor n in (1, -1):\n    torch.ops.damaging.check(torch.ones(8) * n)\n",
    )
    project.env.update(PYTHONPATH=str(project.root / "site-packages"), PATH=str(project.folder))
    project.run("reduce", "train.py", "--out", "out", "--budget", 0.001, "--max-runs", 2)
    report = project.report()
    assert (report["failure"]["error"], report["stats"]["script_runs"]) == ("SIGABRT", 2)
    assert report["lines"][0]["line"] == 3


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.corpus
def test_a_failure_in_a_dataloader_worker(project, start):
    project.write(
        "train.py",
        f"""
        import logging, torch

        class Items(torch.utils.data.Dataset):
            def __len__(self):
                return 8

            def __getitem__(self, index):
                try:
                    torch.ones(2)[7]
                except IndexError:
                    logging.exception("no thumbnail")
                return torch.ones(7 if index == 5 else 6).view(2, 3)

        if __name__ == "__main__":
            list(torch.utils.data.DataLoader(Items(), 2, num_workers=1, multiprocessing_context="{start}"))
        """,
    )
    report = project.reduce("train.py")
    assert report["lines"][0]["line"] == 12
    assert "view" in project.read("out/repro.py")
    assert "DataLoader" not in project.read("out/repro.py")


@pytest.mark.corpus
def test_a_hang_in_a_child_is_found_at_the_childs_op(project):
    project.write(
        "train.py",
        """
        import os, torch
        if os.fork() == 0:
            torch.special.legendre_polynomial_p(torch.zeros(1), torch.tensor([1e15]))
        os.wait()
        """,
    )
    report = project.reduce("train.py", "--timeout", 4, "--budget", 0, code=1)
    assert (report["failure"]["kind"], report["lines"][0]["line"]) == ("hang", 3)


def test_waiting_for_a_child_that_works_is_no_hang(plain):
    plain.write(
        "train.py",
        """
        import os, sys, time
        if os.fork() == 0:
            for number in range(60):
                sys.modules[f"imported{number}"] = sys
                time.sleep(0.1)
            os._exit(0)
        os.wait()
        """,
    )
    assert plain.reduce("train.py", "--timeout", 3, code=3)["status"] == "passed"
