"""`pytest --shapebisect`. Every run of pytest loads this module, so it imports nothing more until asked."""

import sys

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("shapebisect")
    group.addoption(
        "--shapebisect", action="store_true", help="Reduce each failing test to a repro, and explain it."
    )
    group.addoption(
        "--shapebisect-out",
        metavar="DIR",
        default="shapebisect-out",
        help="Gets a folder for each failure. Default: shapebisect-out.",
    )


def pytest_configure(config: pytest.Config) -> None:
    # Under `shapebisect reduce -m pytest`, it is for that command to reduce.
    if config.getoption("shapebisect") and "_shapebisect_probe" not in sys.modules:
        from shapebisect.integrations.pytest_failures import Failures

        config.pluginmanager.register(Failures(config))
