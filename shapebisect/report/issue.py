"""issue.md: a bug report for whoever owns the bug, or a question when that is the user or unknown."""

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from shapebisect import __version__
from shapebisect.model.environment import Environment, Package
from shapebisect.model.failure import Failure, headline
from shapebisect.model.report import Report
from shapebisect.report import diffs
from shapebisect.report.environment import environment_text
from shapebisect.report.issue_title import issue_title, repro_message
from shapebisect.report.markdown import code, fence, folded, inline, printable
from shapebisect.report.redact import Redactor
from shapebisect.report.trail import mermaid

GITHUB_BODY_LIMIT = 65_536
VERSIONS_START = "<!-- `shapebisect versions` puts its table here: does the newest release fail too? -->"
VERSIONS_END = "<!-- end of the table -->"

# Room is left for the user's words, and for the table of versions.
_BUDGET = GITHUB_BODY_LIMIT - 6_000
_LONGEST_REPRO = 40_000
_LONGEST_SENTENCE = 500
_MOST_FINDINGS = 12


@dataclass(frozen=True)
class Issue:
    title: str
    body: str
    """All of issue.md. It holds the title in a comment, which a tracker does not show."""


def is_bug_report(report: Report) -> bool:
    return report.failure is not None and report.blame.party not in ("user", "unclear")


def write_issue(
    report: Report, environment: Environment | None, package: Package | None, redact: Redactor
) -> Issue:
    """`package` is the one that is blamed, if any."""
    if report.failure is None:
        return Issue("No failure", "The program did not fail, so there is nothing to report.\n")
    title = issue_title(report, report.failure, redact, of_repro=is_bug_report(report))
    cached = functools.cache(redact)
    longest = _BUDGET
    while True:
        draft = _Draft(report, report.failure, environment, package, cached, longest)
        body = "\n\n".join([_comment(f"Title: {title}"), *draft.blocks()]) + "\n"
        if len(body) <= _BUDGET or longest == 0:
            return Issue(title, body)
        longest = longest * 3 // 4


@dataclass(frozen=True)
class _Draft:
    report: Report
    failure: Failure
    environment: Environment | None
    package: Package | None
    redact: Callable[[str], str]
    longest: int
    """How many characters any one quoted text may take."""

    def blocks(self) -> Iterator[str]:
        return self._bug_report() if is_bug_report(self.report) else self._question()

    def _bug_report(self) -> Iterator[str]:
        """The headings are the fields of PyTorch's forms, as a filed form shows them."""
        to_torch = self.report.blame.party == "torch"
        if not to_torch and (tracker := self._package().tracker):
            yield _comment(f"File this at {tracker[:_LONGEST_SENTENCE]}")
        yield "### 🐛 Describe the bug" if to_torch else "### Describe the bug"
        yield _comment("In your own words, before you file: what were you doing, and what did you expect?")
        owner = "PyTorch" if to_torch else self._prose(self._package().name, sentence=False)
        verdict = self._because(f"It looks like a bug in {owner}", self.report.blame.reason)
        yield f"{self._what_happens()} {verdict}"
        names_torch = "report a bug to PyTorch" in self.failure.message
        if names_torch and not to_torch and "PyTorch" not in self.report.blame.reason:
            yield (
                "The message asks for a report to PyTorch, but that wording comes from PyTorch's assert "
                f"macro, which {owner} uses."
            )
        yield from self._repro()
        if to_torch and self.report.compiled:
            yield from self._what_passes()
            yield from self._findings()
            yield _comment("The form also asks for a trace: `TORCH_TRACE=trace python repro.py` writes one.")
            yield "### Error logs"
            yield from self._logs()
        else:
            yield from self._logs()
            yield from self._what_passes()
            yield from self._findings()
        yield from self._versions()

    def _question(self) -> Iterator[str]:
        yield "### What I am trying to do"
        yield _comment("In your own words: what is this code for, and what did you expect?")
        yield "### What happens"
        yield self._what_happens()
        yield from self._repro()
        yield from self._logs()
        small, real = headline(repro_message(self.report, self.failure)), headline(self.failure.message)
        if small and self.redact(small) != self.redact(real):
            yield "In my program, at its real size, the message is:"
            yield self._quote(real)
        known = [*self._lines(), *self._trail(), *self._edit(), *self._findings(), *self._what_passes()]
        if known:
            yield "### What I know so far"
            yield from known
        yield "### Question"
        reason = self.report.blame.reason
        if self.report.blame.party == "user":
            yield self._because("This looks like a mistake in my own code", reason)
            yield "What is the right way to fix it?"
        else:
            yield self._because("I cannot tell whose bug this is", reason)
            yield "Is it a mistake in my code, or a bug in a library?"
        yield from self._versions()

    def _what_happens(self) -> str:
        failure, op = self.failure, self.report.op
        subject = code(self.redact(op)[:_LONGEST_SENTENCE]) if op else "the program"
        if op and failure.phase == "backward" and not op.endswith("backward"):
            subject = f"the backward of {subject}"
        error = code(failure.error[:_LONGEST_SENTENCE])
        verb = {
            "exception": f"raises {error}",
            "signal": f"crashes the interpreter with {error}",
            "hang": "hangs",
            "nan": "produces NaN",
            "mismatch": "gives a result that disagrees with its reference",
            "suspicion": "raises nothing, but does something that looks wrong",
        }[failure.kind]
        where = " under `torch.compile`" if self.report.compiled else ""
        return f"{subject[0].upper()}{subject[1:]} {verb}{where}."

    def _source(self) -> str:
        return self.report.repro.source if self.report.repro else ""

    def _repro(self) -> Iterator[str]:
        report = self.report
        if report.repro is None:
            yield self._because("There is no standalone repro", report.reason)
            return
        block = fence(report.repro.source, "python", verbatim=True)
        if len(block) > _LONGEST_REPRO:
            yield "The repro is too long to show here: see the attached `repro.py`."
            yield _comment("Attach repro.py.")
        else:
            yield block
        if report.repro.files:
            size = sum(len(content) for _, content in report.repro.files)
            yield f"It needs the attached `data/` folder beside it ({size:,} bytes)."
            yield _comment("Attach data/ as a zip file, if you may share it.")
        held = ["source code"] * report.holds_user_source
        held += ["data"] * (report.holds_user_data or bool(report.repro.files))
        if held:
            yield f"The repro holds {' and '.join(held)} from the original program."
        if report.status != "reduced":
            yield self._because("It may not be minimal", report.reason)

    def _logs(self) -> Iterator[str]:
        failure = self.failure
        if self.report.repro_traceback:
            yield self._quote(self.report.repro_traceback)
        else:
            summary = f"{failure.error}: {failure.message}" if failure.message else failure.error
            if failure.traceback or summary:
                yield "From the original program" + (", whose lines it quotes:" if failure.traceback else ":")
                yield self._quote(failure.traceback or summary)
        if self.report.native_backtrace:
            yield folded("Native backtrace", self._quote(self.report.native_backtrace))

    def _what_passes(self) -> Iterator[str]:
        variant = self.report.passing
        if variant is None:
            return
        change = "\n".join(diffs.of_programs(self._source(), variant.program.source))
        yield f"It passes {self._prose(variant.condition, sentence=False)}" + (":" if change else ".")
        if change:
            yield self._quote(change, "diff")

    def _findings(self) -> Iterator[str]:
        shown = f"passes {self.report.passing.condition}" if self.report.passing else ""
        findings = [text for text in self.report.findings if text.rstrip(".").lower() != shown.lower()]
        if findings:
            yield "\n".join(f"- {self._prose(text)}" for text in findings[:_MOST_FINDINGS])

    def _lines(self) -> Iterator[str]:
        rows = []
        for line in self.report.lines:
            rows += [f"{line.place}  {line.place.text.strip()}".rstrip(), f"    {line.why}"]
        if rows:
            yield "These lines of my program lead to it, the likeliest first:"
            yield self._quote("\n".join(rows))

    def _trail(self) -> Iterator[str]:
        diagram = mermaid(self.report.trail, self.redact) if self.report.trail else ""
        if diagram and len(diagram) <= self.longest:
            yield diagram

    def _edit(self) -> Iterator[str]:
        first = self.report.lines[0] if self.report.lines else None
        if first is not None and first.edit is not None:
            was_run = first.evidence in ("proved", "replayed")
            yield "This edit gets past the failure:" if was_run else "This edit may help, and was not run:"
            yield self._quote("\n".join(diffs.of_edit(first.edit)), "diff")

    def _package(self) -> Package:
        return self.package or Package(self.report.blame.party)

    def _versions(self) -> Iterator[str]:
        yield "### Versions"
        named = []
        if is_bug_report(self.report) and self.report.blame.party != "torch":
            package = self._package()
            named.append(f"{package.name} {package.version or '(version unknown)'}")
        if self.environment is None:
            yield from (self._prose(name, sentence=False) for name in named)
            yield "The environment was not collected."
            yield _comment("Paste the output of `shapebisect env` here.")
        else:
            torch, python = self.environment.torch.version, self.environment.system.python
            named += [f"torch {torch}"] if torch else []
            named += [f"Python {python.partition(' ')[0]}"] if python else []
            yield from [self._prose(", ".join(named), sentence=False)] if named else []
            yield folded("Environment", self._quote(environment_text(self.environment, self.redact)))
        yield f"{VERSIONS_START}\n{VERSIONS_END}"
        ran = ", which ran the repro in a fresh interpreter" if self.report.repro_traceback else ""
        yield f"<sub>Drafted by shapebisect {__version__}{ran}.</sub>"

    def _because(self, claim: str, reason: str) -> str:
        # The reason was worded for the user, who is the one speaking here.
        reason = re.sub(r"\byour\b", "my", reason)
        return f"{claim}: {self._prose(reason)}" if reason else f"{claim}."

    def _prose(self, text: str, sentence: bool = True) -> str:
        text = self.redact(printable(text)).strip()
        if len(text) > (most := min(_LONGEST_SENTENCE, self.longest)):
            text = text[:most] + "…"
        if sentence and text and text[-1] not in ".?!…":
            text += "."
        # Our own sentences mark code with backticks; each piece is escaped as what it is.
        pieces = re.split(r"(?<!\S)`([^`]+)`(?![^\s.,;:)])", text)
        return "".join(code(piece) if index % 2 else _spaced(piece) for index, piece in enumerate(pieces))

    def _quote(self, text: str, language: str = "text") -> str:
        # Cut only after redacting, since half of a secret is no longer recognised.
        return fence(_without_middle(self.redact(printable(text)).strip("\n"), self.longest), language)


def _spaced(text: str) -> str:
    """`inline`, keeping a space at either end."""
    return " " * text[:1].isspace() + inline(text) + " " * (text[-1:].isspace() and not text.isspace())


def _without_middle(text: str, longest: int) -> str:
    """A traceback starts at the user's call and ends in the error; the middle is what can go."""
    if len(text) <= longest:
        return text
    head, tail = text[: longest // 2], text[len(text) - longest // 2 :]
    return f"{head}\n[... {len(text) - len(head) - len(tail):,} characters left out ...]\n{tail}"


def _comment(text: str) -> str:
    """A note to the user, which is not shown once the issue is filed."""
    return f"<!-- {re.sub('--+(?=!?>)', '-', text)} -->"
