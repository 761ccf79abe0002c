"""What the last screen says about filing the issue. Nothing here sends anything."""

import os
import re
import shlex
from pathlib import Path
from urllib.parse import urlencode

from shapebisect.model.environment import Package
from shapebisect.model.report import Report
from shapebisect.report.issue import Issue, is_bug_report
from shapebisect.report.issue_title import search_terms
from shapebisect.report.markdown import one_line
from shapebisect.report.redact import Redactor

_TORCH_TRACKER = "https://github.com/pytorch/pytorch/issues"
_TORCH_POLICY = "https://github.com/pytorch/pytorch/blob/main/CONTRIBUTING.md#ai-assisted-development"
_COMPILE_LABEL = "oncall: pt2"
_FORGE = re.compile(r"https?://(?:www\.)?(github|gitlab)\.com/(\w[\w.-]*/[\w.-]+)(?:/|$)", re.A)


def filing_advice(report: Report, issue: Issue, package: Package | None, issue_path: Path) -> list[str]:
    """Plain lines. Those that start with two spaces are to be copied, so they must not be wrapped."""
    if report.failure is None:
        return []
    redact = Redactor()
    advice = privacy_advice(report)
    if not is_bug_report(report):
        return advice
    name = one_line(package.name if package else report.blame.party)
    tracker = _TORCH_TRACKER if report.blame.party == "torch" else package and package.tracker
    file = one_line(str(issue_path))
    if not tracker:
        return [*advice, f"{name} names no issue tracker. Add your own words to {file}, and send it to them."]
    forge = _FORGE.match(tracker)
    if forge is None:
        return [
            *advice,
            f"Look for a duplicate at {name}'s tracker, then add your own words to {file} and file it:",
            f"  {one_line(tracker)}",
        ]
    site, repository = forge.groups()
    terms = search_terms(report, report.failure, redact)
    if site == "gitlab":
        search = f"{tracker.partition('?')[0]}?{urlencode({'state': 'all', 'search': terms})}"
        return [*advice, f"Search for a duplicate, then add your own words to {file}:", f"  {search}"]
    advice += [
        "Search for a duplicate:",
        f"  https://github.com/{repository}/issues?{urlencode({'q': f'is:issue {terms}'})}",
    ]
    if tracker == _TORCH_TRACKER:
        advice += _torch_rules(report)
    if report.repro is None:
        return [*advice, f"{file} has no repro, and maintainers will ask for one: add it before you file."]
    command = ["gh", "issue", "create", "--repo", repository, "--title", issue.title, "--body-file", file]
    if tracker == _TORCH_TRACKER and report.compiled:
        command += ["--label", _COMPILE_LABEL]
        # GitHub drops a label that comes from someone without triage rights, unless a form sets it.
        form = urlencode({"template": "pt2-bug-report.yml", "title": issue.title})
        advice += [
            "Only maintainers can set a label with gh. This form sets it for anyone:",
            f"  {tracker}/new?{form}",
        ]
    return [
        *advice,
        "If there is none, add your own words to issue.md. This files it at once:",
        f"  {_join(command)}",
    ]


def _torch_rules(report: Report) -> list[str]:
    rules = [
        "PyTorch closes generated reports that break its policy, so read that, and check the draft yourself:",
        f"  {_TORCH_POLICY}",
    ]
    if report.repro is not None and report.repro.files:
        rules.append("It wants a repro that needs no attached file: put what data/ holds into the code.")
    return rules


def privacy_advice(report: Report) -> list[str]:
    if report.repro is None:
        return []
    kinds = {"source": report.holds_user_source, "data": report.holds_user_data or report.repro.files}
    held = [kind for kind, holds in kinds.items() if holds]
    advice = (
        [f"The repro holds some of your {' and '.join(held)}: read it before you share it."] if held else []
    )
    # The repro is quoted exactly, since an edit could change how it fails.
    if Redactor()(report.repro.source) != report.repro.source:
        advice.append("The repro seems to hold a path, a name or a secret, and issue.md quotes it unchanged.")
    return advice


def _join(command: list[str]) -> str:
    if os.name != "nt":
        return shlex.join(command)
    # cmd and PowerShell share no way to escape these, so they are left out.
    words = (re.sub('["\u201c-\u201e`$%!]', "", word).rstrip("\\") for word in command)
    return " ".join(word if re.fullmatch(r"[\w./-]+", word) else f'"{word}"' for word in words)
