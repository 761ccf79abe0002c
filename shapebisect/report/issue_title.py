"""The title of an issue, and the words by which to search for its duplicates."""

import re
import textwrap

from shapebisect.model.failure import Failure, gist, headline
from shapebisect.model.report import Report
from shapebisect.report.markdown import one_line, printable
from shapebisect.report.redact import Redactor

_LONGEST_MESSAGE = 100
_LONGEST_TITLE = 200  # GitHub takes 256.
_ASSERT = re.compile(r"(.*?) ?INTERNAL ASSERT FAILED at .*?please report a bug to PyTorch\. *(.*)")


def issue_title(report: Report, failure: Failure, redact: Redactor, *, of_repro: bool) -> str:
    """A bug report is about the repro and a question about the program; their numbers are never mixed."""
    subject = report.op
    if subject and failure.phase == "backward" and not subject.endswith("backward"):
        subject += " backward"
    if failure.kind == "exception":
        said = (of_repro and repro_message(report, failure)) or failure.message
        message = _shorten(essence(redact(printable(said))), _LONGEST_MESSAGE)
        what = (
            message if message.startswith("INTERNAL") else ": ".join(filter(None, [failure.error, message]))
        )
        title = f"{subject} fails with {what}" if subject else what
    else:
        verbs = {"signal": f"crashes with {failure.error}", "hang": "hangs", "nan": "produces NaN"}
        title = f"{subject or 'Program'} {verbs.get(failure.kind, 'gives a wrong result')}"
    if report.compiled:
        title = f"[torch.compile] {title}"
    if of_repro and report.passing:
        full = f"{title} (passes {report.passing.condition})"
        title = full if len(full) <= _LONGEST_TITLE else title
    return _shorten(redact(one_line(title)), _LONGEST_TITLE)


def repro_message(report: Report, failure: Failure) -> str:
    """The failure's message as the repro gave it, with its small sizes; empty if that is not known."""
    raised = list(re.finditer(rf"^(?:\w+\.)*{re.escape(failure.error)}: ", report.repro_traceback, re.M))
    messages = (report.repro_traceback[each.end() :] for each in reversed(raised))
    return next((message for message in messages if gist(message) == gist(failure.message)), "")


def essence(message: str) -> str:
    """The first sentence of a message; of an internal assert, what it says without the boilerplate."""
    text = headline(message)
    if found := _ASSERT.fullmatch(text):
        text = f"INTERNAL ASSERT FAILED: {found[2] or found[1]}"
    return re.split(r"(?<=[\w)\]'])\. (?=[A-Z])", text)[0].rstrip(".")


def search_terms(report: Report, failure: Failure, redact: Redactor) -> str:
    """The op, and the longest piece of the message that would be the same for someone else."""
    *owners, name = report.op.removesuffix(".apply").split(".")
    # A method's name says little without its class: `SGD step`.
    classes = [owner for owner in owners[-1:] if owner[:1].isupper() and owner != "Tensor"]
    op = re.findall(r"\w+", " ".join([*classes, name]))
    if failure.kind != "exception":
        symptom = "segmentation fault" if failure.error == "SIGSEGV" else failure.error
        return " ".join([*op, {"signal": symptom, "mismatch": "incorrect"}.get(failure.kind, failure.kind)])
    pieces = re.split(r"<\w+>|[^\w .'-]+|'[^']*'", gist(essence(redact(printable(failure.message)))))
    own = [piece for piece in pieces if "INTERNAL ASSERT" not in piece]
    phrase = " ".join(max(own, key=len, default="").strip(" .'-").split()[:8])
    return redact(" ".join([*op, f'"{phrase}"' if phrase else failure.error]))[:_LONGEST_TITLE]


def _shorten(text: str, width: int) -> str:
    short = textwrap.shorten(text[: 2 * width], width, placeholder="…")
    return text[: width - 1] + "…" if short == "…" else short
