"""Notes which tests fail, and has them reduced once the run is over. The run itself is not recorded."""

import traceback
import warnings
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from shapebisect.integrations.pytest_reducing import Reduced

_WAY = "shapebisect_way"


@dataclass
class Alike:
    """Tests that fail in the same way."""

    reports: list[pytest.TestReport] = field(default_factory=list)
    reduced: "Reduced | None" = None


class Failures:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._ran: dict[str, None] = {}
        self._failed: set[str] = set()
        self._failures: dict[str, Alike] = {}

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        """Under xdist this runs in a worker, and the attribute travels with the report."""
        report = (yield).get_result()
        if report.failed and call.excinfo is not None:
            setattr(report, _WAY, _way_of(call.excinfo))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._ran[report.nodeid] = None
        # Any other failure has no exception to reduce, as when a strict `xfail` passes.
        killed_its_worker = report.when not in ("setup", "call", "teardown")
        is_new = report.failed and report.nodeid not in self._failed  # its teardown may fail too
        if is_new and (hasattr(report, _WAY) or killed_its_worker):
            self._failed.add(report.nodeid)
            way = getattr(report, _WAY, report.nodeid)
            self._failures.setdefault(way, Alike()).reports.append(report)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, exitstatus: int) -> None:
        """This comes before pytest prints its failures, so that each can have its explanation."""
        if hasattr(self._config, "workerinput") or not self._failures:
            return
        if exitstatus == pytest.ExitCode.INTERRUPTED and not self._config.getoption("maxfail"):
            return
        from shapebisect.integrations.pytest_reducing import Reducer

        reducer = Reducer(self._config, list(self._ran))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the suite's filters are not meant for us
            for alike in self._failures.values():
                first, *others = sorted(alike.reports, key=lambda report: report.nodeid)
                alike.reports = [first, *others]
                alike.reduced = reducer.reduce(first.nodeid)
                first.sections.append(("shapebisect", alike.reduced.screen))
                for other in others:
                    other.sections.append(("shapebisect", f"It fails in the same way as {first.nodeid}."))
                if alike.reduced.interrupted:
                    break

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        done = [(alike.reports, alike.reduced) for alike in self._failures.values() if alike.reduced]
        if not done:
            return
        from shapebisect.integrations.pytest_reducing import publish_on_github

        terminalreporter.section("shapebisect")
        option = self._config.option
        for (first, *others), reduced in done:
            more = f" and {len(others)} more" if others else ""
            terminalreporter.line(f"{first.nodeid}{more}: {reduced.summary}")
            if option.tbstyle in ("no", "line") or option.showcapture != "all":  # no sections were shown
                terminalreporter.line(reduced.screen)
        terminalreporter.flush()
        publish_on_github([reduced for _, reduced in done])


def _way_of(raised: pytest.ExceptionInfo[BaseException]) -> str:
    """The error without its numbers, and the last line that it passed outside installed code."""
    from shapebisect.model.failure import gist

    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(raised.tb)]
    installed = traceback.__file__.removesuffix("traceback.py")
    own = [it for it in lines if "-packages" not in it[0] and not it[0].startswith(("<", installed))]
    return f"{own[-1:]} {gist(raised.exconly())}"
