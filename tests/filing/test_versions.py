"""Offline: uv installs small stand-ins for torch from a local folder."""

import http.server
import os
import re
import signal
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from packaging.version import Version

from shapebisect.model.failure import Failure
from shapebisect.model.outcome import Program
from shapebisect.model.report import Blame, Report
from shapebisect.report.issue import VERSIONS_END, VERSIONS_START, write_issue
from shapebisect.report.redact import Redactor
from shapebisect.versions.bisection import bisect
from shapebisect.versions.index import index_settings
from shapebisect.versions.rows import Verdict
from shapebisect.versions.uv import Uv

REPRO = "import torch\ntorch.op()\n"
BUG = "raise RuntimeError('size 3 is bad at \"../aten/src/Op.cpp\":{}')"
RELEASES = {
    "1.0.0": "raise TypeError('not | yet <b>')",
    "1.1.0": "pass",
    "1.2.0": "pass",
    "1.9.0": "pass",
    "1.10.0": BUG.format(10),
    "1.11.0": BUG.format(11),
    "2.0.0": BUG.format(20),
    "2.1.0": "raise ValueError('something else')",
    "2.2.0": "pass",
}
MESSAGE = 'size 7 is bad at "aten/src/Op.cpp":1'
OLD_PYTHONS = sorted(Path.home().glob(".pyenv/versions/3.7.*"))


def make_wheel(folder, name, version, files, tag="py3-none-any", requires=""):
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
        wheel.writestr(f"{info}/RECORD", "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"]))


def make_torch(folder, version, body, **options):
    files = {
        "torch/__init__.py": f"def op():\n    {body}\n",
        "torch/version.py": f"__version__ = '{version}'\n",
    }
    make_wheel(folder, "torch", version, files, **options)


@pytest.fixture
def isolated(tmp_path, monkeypatch):
    """No setting of this machine's pip or uv is seen, and nothing can be downloaded."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "XDG_DATA_HOME", "PYENV_ROOT"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def wheels(tmp_path, monkeypatch, isolated):
    folder = tmp_path / "wheels"
    folder.mkdir()
    for version, body in RELEASES.items():
        make_torch(folder, version, body)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", f"{folder} {tmp_path / 'not-there'}")
    return folder


@pytest.fixture
def script(tmp_path):
    (tmp_path / "bug.py").write_text(REPRO)
    return tmp_path / "bug.py"


def results(done):
    rows = [re.split(r"  +", line) for line in done.stdout.partition("\n\n")[0].splitlines()[1:]]
    return {row[0]: row[-1] for row in rows}


def table_of(issue):
    tokens = MarkdownIt("commonmark").enable("table").parse(issue)
    cells = [tokens[index + 1] for index, token in enumerate(tokens) if token.type == "td_open"]
    texts = ["".join(child.content for child in cell.children) for cell in cells]
    return dict(zip(texts[::3], texts[2::3], strict=True))


def torches(*versions):
    return [word for version in versions for word in ("--torch", version)]


def test_each_verdict_and_the_table_in_the_issue(tool, wheels, result_folder):
    source = f"{REPRO}'''\n{VERSIONS_START}\n{VERSIONS_END}\n'''\n"
    failure = Failure("exception", "forward", "RuntimeError", MESSAGE)
    report = Report("reduced", failure, repro=Program(source), blame=Blame("torch"))
    written = write_issue(report, None, None, Redactor()).body + "My own words.\n"
    folder = result_folder(source, message=MESSAGE, issue=written.replace("\n", "\r\n"))

    done = tool("versions", folder, *torches("2.0.0", "1.0.0", "1.5.0"))
    assert done.returncode == 0, done.stderr
    first = results(done)
    assert list(first) == ["1.0.0", "1.5.0", "2.0.0"]
    assert first["1.0.0"] == "another error: TypeError: not | yet <b>"
    assert first["1.5.0"].startswith("could not install: the index has no wheel")
    assert first["2.0.0"] == "same failure"
    assert os.environ["XDG_CACHE_HOME"] in done.stderr

    make_torch(wheels, "1.5.0", "pass")
    again = tool("versions", folder, *torches("latest", "2.0.0", "1.5.0"))
    assert "Installing torch 2.2.0" in again.stderr and "Installing torch 2.0.0" not in again.stderr
    issue = (folder / "issue.md").read_bytes().decode()
    assert table_of(issue) == first | {"1.5.0": "passes", "2.2.0": "passes"}
    assert re.sub(r"\r\n(\|.*\n)+\r\n", "", issue) == written.replace("\n", "\r\n")


def test_bisect_finds_a_regression_without_trying_every_release(tool, wheels, result_folder):
    folder = result_folder(REPRO, message=MESSAGE, issue="No markers here.")
    done = tool("versions", folder, "--bisect", "1.1.0", "2.0.0")
    conclusion = "A regression in torch 1.10.0: 1.9.0 passes, and 1.10.0 fails."
    assert done.returncode == 0 and conclusion in done.stdout
    assert "1.2.0" not in results(done)
    tool("versions", folder, "--torch", "1.1.0")
    issue = (folder / "issue.md").read_text()
    assert issue.startswith("No markers here.\n\n") and issue.count(conclusion) == 1


def test_bisect_finds_a_fix_and_admits_what_it_skipped(tool, wheels, script):
    done = tool("versions", script, "--bisect", "latest", "1.11.0")
    assert (
        "Fixed after torch 2.0.0, by 2.2.0: 2.0.0 fails, and 2.2.0 passes; 2.1.0 gave no answer."
        in done.stdout
    )
    assert "The failure: RuntimeError: size 3 is bad" in done.stdout


def test_bisect_needs_ends_that_differ(tool, wheels, script):
    done = tool("versions", script, "--bisect", "1.1.0", "2.2.0")
    assert done.returncode == 1 and "cannot bisect" in done.stderr
    assert results(done) == {"1.1.0": "passes", "2.2.0": "passes"}


@settings(deadline=None, derandomize=True, database=None)
@given(st.integers(1, 30), st.integers(1, 30), st.sets(st.integers(1, 58)), st.booleans())
def test_bisection_brackets_the_change_as_closely_as_can_be(old, new, broken, fixed):
    before, after = (Verdict.SAME, Verdict.PASSES) if fixed else (Verdict.PASSES, Verdict.SAME)
    broken -= {old + new - 1}
    asked = []

    def judge(version):
        asked.append(version)
        return Verdict.OTHER if version.major in broken else before if version.major < old else after

    change = bisect([Version(str(n)) for n in range(old + new)], before, judge)
    assert change.before.major == max(set(range(old)) - broken)
    assert change.after.major == min(set(range(old, old + new)) - broken)
    assert change.fixed == fixed
    assert len(asked) == len(set(asked)) <= 6 + len(broken)


def test_a_script_is_judged_by_its_commonest_failure(tool, wheels, script, bare):
    done = tool("versions", script, "--python", bare.python, *torches("1.0.0", "1.10.0", "2.0.0"))
    assert [text.partition(":")[0] for text in results(done).values()] == [
        *("another error", "same failure", "same failure", "another error")
    ]
    assert "No module named 'torch'" in results(done)["none"]


def test_other_packages_and_a_numpy_that_fits(tool, wheels, script):
    make_wheel(wheels, "fused", "1.0", {"fused.py": ""})
    for major in (1, 2):
        make_wheel(wheels, "numpy", f"{major}.0", {"numpy.py": f"major = {major}"})
    script.write_text("import fused, numpy, torch\nassert numpy.major == 1\n")
    assert "--with PACKAGE" in tool("versions", script, "--torch", "2.2.0").stderr
    assert results(tool("versions", script, "--torch", "2.2.0", "--with", "fused")) == {"2.2.0": "passes"}


def test_a_failed_install_leaves_nothing_in_the_cache(tool, wheels, script):
    make_torch(wheels, "3.0.0", "pass", requires="Requires-Dist: absent\n")
    done = tool("versions", script, "--torch", "3.0.0")
    assert done.returncode == 1 and "absent" in results(done)["3.0.0"]
    assert not list(Path(os.environ["XDG_CACHE_HOME"], "shapebisect/versions").iterdir())


@pytest.mark.skipif(not OLD_PYTHONS, reason="needs Python 3.7")
def test_an_old_release_gets_the_python_that_it_needs(tool, wheels, script, monkeypatch):
    monkeypatch.setenv("PYENV_ROOT", str(OLD_PYTHONS[0].parent.parent))
    make_torch(wheels, "0.4.0", "pass", tag="cp37-none-any")
    assert re.search(r"0\.4\.0 +3\.7\.\d+ +passes", tool("versions", script, "--torch", "0.4.0").stdout)


def test_an_interrupt_keeps_the_rows_so_far(wheels, result_folder):
    make_torch(wheels, "3.0.0", "__import__('time').sleep(600)")
    folder = result_folder(REPRO, message=MESSAGE, issue="")
    command = [sys.executable, "-m", "shapebisect", "versions", folder, *torches("2.0.0", "3.0.0")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert any("Installing torch 3.0.0" in line for line in process.stderr)
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert process.returncode == 130
    assert table_of((folder / "issue.md").read_text()) == {"2.0.0": "same failure"}


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["bug.py"], "name what to try"),
        (["missing.py", "--torch", "1"], "cannot read missing.py"),
        ([".", "--torch", "1"], "not a result folder"),
        (["bug.py", "--torch", "newest"], "no release of torch"),
        (["bug.py", "--torch", "1", "--with=--index-url=x"], "no requirement"),
        (["bug.py", "--python", "no-such-python"], "no such program"),
    ],
)
def test_bad_input_gets_one_line(tool, isolated, script, args, said):
    done = tool("versions", *args)
    assert done.returncode == 2 and said in done.stderr and done.stderr.count("\n") == 1


def test_pips_index_is_used_by_uv(tool, isolated, tmp_path, script, monkeypatch):
    index = tmp_path / "simple" / "torch"
    index.mkdir(parents=True)
    make_torch(index, "2.2.0", "pass")
    (index / "index.html").write_text(
        '<a href="torch-2.2.0-py3-none-any.whl">torch-2.2.0-py3-none-any.whl</a>'
    )
    config = tmp_path / "pip.conf"
    config.write_text(
        f"[install]\nindex_url = {index.parent.as_uri()}\n[global]\nindex-url = file:///wrong\n"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(config))
    assert results(tool("versions", script, "--torch", "2.2.0")) == {"2.2.0": "passes"}


def test_uvs_own_index_wins_over_pips(isolated, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "file:///pip")
    project = tmp_path / "pyproject.toml"
    project.write_text('[[tool.uv.index]]\nurl = "file:///uv"\nexplicit = true\n')
    assert index_settings().variables == {"UV_DEFAULT_INDEX": "file:///pip"}
    project.write_text('[[tool.uv.index]]\nurl = "file:///uv"\n')
    assert index_settings().variables == {"UV_INDEX": "file:///uv"}


def test_cpu_builds_are_asked_of_uv_and_cached_apart(isolated):
    assert "--torch-backend cpu" in " ".join(Uv(cpu=True).origin)
    assert "--torch-backend" not in Uv(cpu=False).origin


def test_only_the_index_is_taken_from_a_projects_uv_settings(tool, wheels, script, tmp_path, monkeypatch):
    monkeypatch.delenv("PIP_FIND_LINKS")
    (tmp_path / "requirements.txt").write_text("mine\n")
    (tmp_path / "pyproject.toml").write_text(
        '[tool.uv]\nno-index = true\nfind-links = ["wheels"]\n'
        '[tool.uv.pip]\noutput-file = "requirements.txt"\ntarget = "vendor"\n'
    )
    assert results(tool("versions", script, "--torch", "2.2.0", cwd=wheels)) == {"2.2.0": "passes"}
    assert (tmp_path / "requirements.txt").read_text() == "mine\n"
    assert not list(tmp_path.rglob("vendor")) + list(wheels.glob("*.txt"))


def test_an_index_that_wants_a_password_is_not_one_without_wheels(tool, isolated, script, monkeypatch):
    class Locked(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(401)

    with http.server.HTTPServer(("127.0.0.1", 0), Locked) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.delenv("UV_OFFLINE")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{server.server_port}/simple")
        done = tool("versions", script, "--torch", "2.2.0")
        server.shutdown()
    assert "refused the request (401 Unauthorized)" in results(done)["2.2.0"]
