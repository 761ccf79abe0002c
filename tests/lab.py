"""Runs the real pipeline on a program, without paying for `import torch` three times.

The recorded run and the proof happen in forks of one warm interpreter that all tests share. What only a
fresh interpreter can show is in tests/behaviour and tests/test_cases.py.
"""

import functools
import itertools
import sys
import textwrap
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from shapebisect import pipeline
from shapebisect.model.launch import Launch
from shapebisect.model.outcome import Program
from shapebisect.probe.protocol import SURVEY_FILE, Plan
from shapebisect.report.folder import ResultFolder
from shapebisect.target.capture_file import read_capture
from shapebisect.target.environment import start_environment
from shapebisect.target.interpreter import PROBE
from shapebisect.target.record import read_comparisons

PRELUDE = "import torch; from torch import nn; import torch.nn.functional as F; torch.manual_seed(0)\n"


class Lab:
    def __init__(self, runner, folder):
        self.runner, self.folder = runner, folder
        self._numbers = itertools.count()

    def write(self, source):
        (self.folder / "train.py").write_text(PRELUDE + textwrap.dedent(source).lstrip("\n"))

    def run(self, source):
        return self.runner.run([source if isinstance(source, Program) else Program(source)], 120)[0]

    def record(self, source=None, **settings):
        if source is not None:
            self.write(source)
        out = self.folder / f"run-{next(self._numbers)}"
        out.mkdir()
        plan = Plan(str(self.folder), str(out), "script", "train.py", **settings)
        (out / "plan.json").write_text(plan.to_json())
        start = f"""
            import os, runpy
            {"import torch._dynamo" * any(word in self.source for word in ("optim.", "compile"))}
            os.chdir({str(self.folder)!r})
            load = runpy.run_path({str(PROBE / "boot.py")!r})["load"]
            load("session.script").main([{str(out / "plan.json")!r}])
        """
        outcome = self.run(textwrap.dedent(start))
        self.survey_file = out / SURVEY_FILE
        captures = sorted(out.glob("*.capture"))
        assert captures or outcome.status == "passed", outcome
        capture = read_capture(captures[0]) if captures else None
        assert capture is None or capture.trace is not None, capture.untraced
        return capture

    def run_alone(self):
        """The last script, with no recorder."""
        start = f"import os, runpy; os.chdir({str(self.folder)!r})"
        return self.run(f"{start}\nrunpy.run_path(os.path.abspath('train.py'), run_name='__main__')")

    @property
    def source(self):
        return (self.folder / "train.py").read_text()

    def reduce(self, source, **options):
        self.write(source)
        options = pipeline.Options(**{"budget": 120, "jobs": 1, "max_runs": 3, **options})
        python = Path(sys.executable)
        tools = pipeline.Tools(ForkRecorder(self, options), self.runner, ForkProver(python, self))
        folder = ResultFolder(self.folder / f"out-{next(self._numbers)}", "")
        launch = Launch("script", "train.py", (), python, self.folder)
        result = pipeline.reduce(launch, options, folder, Quiet(), tools=tools)
        self.advice = result.advice
        return replace(result.report, stats=replace(result.report.stats, seconds=0.0))


class ForkRecorder:
    last_tick = 0

    def __init__(self, lab, options):
        self.lab, self.settings, self.runs = lab, options.for_the_probe, 0

    def run(self, rerun=None):
        self.runs += 1
        return self.lab.record(**self.settings, rerun=rerun)

    def survey(self):
        return read_capture(self.lab.survey_file) if self.lab.survey_file.exists() else None

    def comparisons(self):
        return read_comparisons(self.lab.survey_file.parent)

    def wind_down(self):
        """A fork leaves nothing behind."""

    interrupt = wind_down


class ForkProver:
    def __init__(self, python, lab):
        self.python, self.lab = python, lab

    def start(self, program, timeout):
        return SimpleNamespace(wait=lambda: self.lab.run(program), cancel=lambda: None)

    def native_backtrace(self, program, timeout):
        return ""

    def start_environment(self):
        return SimpleNamespace(wait=environment_of(self.python).wait, cancel=lambda: None)


@functools.cache
def environment_of(python):
    pending = start_environment(python, import_torch=False)
    pending.wait()
    return pending


class Quiet:
    def stage(self, name): ...

    def progress(self, *, candidates=None, left=None): ...

    def say(self, text): ...

    def ask(self, question): ...


def code_of(program):
    """A program's statements, without imports and comments."""
    lines = [line.partition("  # ")[0] for line in program.source.splitlines()]
    return [line for line in lines if line and not line.startswith("import ")]


def said(report):
    return "\n".join([*report.findings, *(line.why for line in report.lines)])


def first_line(report):
    return report.lines[0].place.text
