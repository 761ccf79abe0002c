"""Tries shapebisect on the corpus, as a user would, and checks what it wrote. Exits 1 if a check fails."""

import argparse
import os
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from corpus.case import all_cases
from corpus.checks import CHECKS
from corpus.process import Setup
from corpus.trial import Verdict, check_case_itself, healthy_scripts, run_case, run_healthy

# An old torch cannot be traced, so the tool promises a repro there and no explanation.
OLD_TORCH_CHECKS = ("repro", "small", "private", "issue")


def executable(name: str) -> Path:
    found = shutil.which(name)
    if found is None:
        raise argparse.ArgumentTypeError(f"{name} is not a program")
    return Path(os.path.abspath(found))  # not resolved: a virtual environment's python is a link


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m corpus.run", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a group, such as own or healthy, or part of a case's name")
    add("--keep", type=Path, metavar="DIR", help="keep each result and terminal text here")
    add("--tool", type=executable, default=Setup.tool, help="the command under test")
    add("--python", type=executable, default=Setup.python, help="the interpreter that has torch")
    add("--old-python", type=executable, help="Python 3.7 with torch 1.1.0; without it old-torch is left out")
    add("--timeout", type=float, default=Setup.timeout, help="seconds for each command")
    add("--cases-only", action="store_true", help="check the cases themselves, without the tool")
    return parser


def _trials(options: argparse.Namespace) -> Iterator[tuple[str, Callable[[], Verdict]]]:
    setup = Setup(options.tool, options.python, options.timeout)
    for case in all_cases():
        old = case.group == "old-torch"
        if old and not options.old_python:
            continue
        its_setup = replace(setup, python=options.old_python) if old else setup
        checks = OLD_TORCH_CHECKS if old else tuple(CHECKS)
        trial = (
            check_case_itself if options.cases_only else partial(run_case, checks=checks, keep=options.keep)
        )
        yield f"{case.group}/{case.name}", partial(trial, case, its_setup)
    if not options.cases_only:
        for script in healthy_scripts():
            yield f"healthy/{script.stem}", partial(run_healthy, script, setup, keep=options.keep)


def _selects(name: str, label: str, groups: set[str]) -> bool:
    return label.startswith(f"{name}/") if name in groups else name in label


def _show(label: str, verdict: Verdict) -> None:
    candidates = verdict.stat("candidates")
    effort = "" if candidates is None else f", {candidates} candidates"
    print(f"{'FAIL' if verdict.failed else 'ok':4} {label:44} {verdict.run.seconds:5.1f} s{effort}")
    for check, fault in verdict.failed.items():
        print(f"       {check}: {fault}")
    sys.stdout.flush()


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    trials = dict(_trials(options))
    groups = {label.partition("/")[0] for label in trials}
    chosen: list[str] = [] if options.names else list(trials)
    for name in options.names:
        matches = [label for label in trials if _selects(name.rstrip("/"), label, groups)]
        if not matches:
            parser.error(f"nothing to run matches {name}")
        chosen += matches

    tried: Counter[str] = Counter()
    failed: Counter[str] = Counter()
    for label in dict.fromkeys(chosen):
        verdict = trials[label]()
        _show(label, verdict)
        tried.update(list(verdict.faults))
        failed.update(list(verdict.failed))
    print(", ".join(f"{check} {count - failed[check]}/{count}" for check, count in tried.items()))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
