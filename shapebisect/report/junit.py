"""A job's results as JUnit XML, one test case a file."""

import io
import re
from collections.abc import Sequence
from typing import Any

import junitparser

from shapebisect.model.job import Result
from shapebisect.report.markdown import one_line, printable

# XML 1.0 cannot hold these even when escaped; `printable` removes the others that it cannot.
_NOT_XML = re.compile("[\ufffe\uffff]")


def junit_xml(results: Sequence[Result]) -> bytes:
    suite = junitparser.TestSuite("shapebisect")
    suite.add_testcases([_case(result) for result in results])
    document = junitparser.JUnitXml()
    document.add_testsuite(suite)
    document.update_statistics()  # type: ignore[no-untyped-call]
    written = io.BytesIO()
    document.write(written)
    return written.getvalue()


def _case(result: Result) -> junitparser.TestCase:
    name = _text(one_line(result.name))
    case = _Case(name, "shapebisect", round(result.seconds, 3))
    case.file = name
    if result.verdict == "passed":
        return case
    # An unfinished file is an error, so that the report of a killed job does not read as a pass.
    kind = junitparser.Failure if result.verdict == "failed" else junitparser.Error
    problem = kind(
        _text(result.headline or "the job ended before this file did"), _text(result.error) or None
    )
    parts = ["\n".join(result.account()), result.repro, result.folder and f"Files: {result.folder}"]
    problem.text = _text("\n\n".join(part.rstrip() for part in parts if part))
    case.result = [problem]
    if result.output:
        case.system_out = _text(result.output)
    return case


class _Case(junitparser.TestCase):
    file: Any = junitparser.Attr()


def _text(text: str) -> str:
    return _NOT_XML.sub("\ufffd", printable(text))
