import compileall
import os
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import shapebisect
from shapebisect.target.run.runner import open_runner
from tests.lab import Lab

os.environ["SHAPEBISECT_DEBUG"] = "1"  # an error of the tool's own fails the test, in any process


def pytest_configure(config):
    # A shell starts a background job with SIGINT ignored, and the processes under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line(
        "markers", "corpus: slow, and a variation of a quicker test; `make corpus` runs it"
    )
    # The probe writes no bytecode, so each of hundreds of processes would compile it again.
    compileall.compile_dir(Path(shapebisect.__file__).parent, quiet=2)


@cache
def has_gpu():
    check = "import torch; raise SystemExit(not torch.cuda.is_available())"
    return subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def lab_runner():
    with open_runner(Path(sys.executable)) as runner:
        yield runner


@pytest.fixture
def lab(lab_runner, tmp_path):
    return Lab(lab_runner, tmp_path)
