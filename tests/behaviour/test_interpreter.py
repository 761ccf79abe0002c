"""Which Python runs the program, when no environment is active and none is named."""

import shlex
import sys
import venv
from pathlib import Path

import pytest

from shapebisect.target.interpreter import find_python, install_extra


@pytest.fixture
def environment(tmp_path, monkeypatch):
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "system/bin"))
    (tmp_path / "project/src").mkdir(parents=True)
    (tmp_path / "project/pyproject.toml").touch()
    monkeypatch.chdir(tmp_path / "project/src")

    def make(name, torch=True):
        venv.create(tmp_path / name, symlinks=True)
        if torch:
            (next((tmp_path / name).glob("lib/*/site-packages")) / "torch.py").touch()
        return tmp_path / name / "bin/python"

    return make


def choice():
    said = []
    return find_python(None, said.append), " ".join(said)


def test_the_projects_environment_comes_before_the_path_and_that_before_our_own(environment):
    environment(".venv")  # above the project, so someone else's
    assert choice() == (Path(sys.executable), "")
    on_path = environment("system")
    assert choice() == (on_path, f"Using {on_path}, the Python on the path.")
    projects = environment("project/.venv")
    assert choice() == (projects, f"Using {projects}, the project's environment.")


def test_one_without_torch_is_passed_over(environment):
    projects = environment("project/.venv", torch=False)
    environment("system", torch=False)
    python, said = choice()
    assert python == Path(sys.executable)
    assert said.endswith(f"since {projects} has no torch.")


def test_an_extra_is_installed_by_its_packages_and_never_by_our_name():
    python, *words = shlex.split(install_extra("versions"))
    assert (python, [word.partition(">")[0] for word in words]) == (
        sys.executable,
        ["-m", "pip", "install", "uv"],
    )
