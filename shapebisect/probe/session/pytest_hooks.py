"""A plugin for a pytest that runs under the probe: a test that fails is the failure."""

from __future__ import annotations

import inspect
import sys
import unittest
from typing import Any, Iterator

import pytest

from ..protocol import TestEntry


def _session() -> Any:
    return sys.modules[__package__].running


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: Any) -> None:
    session = _session()
    file = session.places.relative(str(item.path))
    session.test = TestEntry(id=item.nodeid, file=file, call=_call_of(item))
    session.beats += 1


def _call_of(item: Any) -> str:
    """A statement that runs the test without pytest; nothing if it needs a fixture."""
    if not isinstance(item, pytest.Function) or inspect.iscoroutinefunction(item.function):
        return ""
    name, owner = item.originalname, item.cls
    if owner is not None and issubclass(owner, unittest.TestCase):
        return f"{owner.__name__}({name!r}).debug()"
    given = item.callspec.params if hasattr(item, "callspec") else {}
    wanted = [it for it in inspect.signature(item.function).parameters if it != "self"]
    if not all(it in given and _is_literal(given[it]) for it in wanted):
        return ""
    call = f"{name}({', '.join(f'{it}={given[it]!r}' for it in wanted)})"
    return call if owner is None else f"{owner.__name__}().{call}"


def _is_literal(value: object) -> bool:
    if type(value) is tuple or type(value) is list:
        return all(map(_is_literal, value))
    return value is None or type(value) in (bool, int, float, str)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: Any, call: Any) -> Iterator[None]:
    """Outermost, so that `xfail` and `unittest` have had their say."""
    session = _session()
    with session.endings.unheeded():
        outcome: Any = yield
        report = outcome.get_result()
        if report.failed and call.excinfo is not None:
            error = call.excinfo.value
            session.fail(error)
            # pytest's account was made while the traceback still held the probe's frames.
            cleaned = pytest.ExceptionInfo.from_exc_info((type(error), error, error.__traceback__))
            report.longrepr = item.repr_failure(cleaned)
        else:
            session.endings.forget_logged_error()
