from pathlib import Path

import pytest

from shapebisect.ci.discover import discover
from shapebisect.ci.settings import read_settings
from shapebisect.model.errors import UserError

FILES = """a.ipynb docs/b.ipynb docs/drafts/c.ipynb docs/slow_d.ipynb docs/train.py
docs/.ipynb_checkpoints/b-checkpoint.ipynb docs/._b.ipynb env/pyvenv.cfg env/share/e.ipynb"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [*FILES.split(), ".git/HEAD"]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def found(**flags):
    return discover(read_settings(flags))


def test_it_finds_notebooks_but_not_copies_or_environments():
    assert found() == ["a.ipynb", "docs/b.ipynb", "docs/drafts/c.ipynb", "docs/slow_d.ipynb"]


def test_a_named_script_runs_and_no_file_runs_twice(tmp_path):
    paths = ["docs/train.py", "docs/drafts", str(tmp_path / "docs/drafts/c.ipynb")]
    assert found(paths=paths) == ["docs/drafts/c.ipynb", "docs/train.py"]


@pytest.mark.parametrize("pattern", ["drafts", "docs/drafts/", "./docs/drafts", "c.*", "docs/**/drafts/*"])
def test_exclusions_match_names_paths_and_folders(pattern):
    assert found(exclude=[pattern]) == ["a.ipynb", "docs/b.ipynb", "docs/slow_d.ipynb"]


@pytest.mark.parametrize(
    ("flags", "cause"), [({"exclude": ["*.ipynb"]}, "nothing to run"), ({"paths": [".", "gone"]}, "no such")]
)
def test_finding_nothing_is_an_error(flags, cause):
    with pytest.raises(UserError, match=cause):
        found(**flags)


def test_flags_stand_over_the_defaults_whose_paths_start_at_their_file(tmp_path, monkeypatch):
    Path("pyproject.toml").write_text(
        '[tool.shapebisect]\npaths = ["docs"]\nexclude = ["docs/drafts"]\njobs = 3\nbudget = 9\nout = "o"'
    )
    monkeypatch.chdir("docs")
    settings = read_settings({"paths": [], "exclude": ["slow_*"], "jobs": 2, "budget": None})
    assert (settings.jobs, settings.budget, settings.out.resolve()) == (2, 9, tmp_path / "o")
    assert discover(settings) == ["b.ipynb"]


@pytest.mark.parametrize(
    "line",
    [
        "jobs = 0",
        "jobs = true",
        'timeout = "9"',
        "budget = nan",
        'shard = "0/2"',
        'shard = "3/2"',
        "job = 1",
        "=",
    ],
)
def test_a_bad_default_gets_one_line(line):
    Path("pyproject.toml").write_text(f"[tool.shapebisect]\n{line}\n")
    with pytest.raises(UserError, match=r"\Apyproject\.toml: .*\Z"):
        read_settings({})
