"""A case set up in a scratch folder as its user has it: no answers in sight, and site/ installed."""

import shlex
import shutil
import tempfile
from pathlib import Path

from corpus.case import Case
from corpus.process import Run, Setup, run

NBCLIENT = (
    "import sys, nbclient, nbformat\n"
    "nbclient.NotebookClient(nbformat.read(sys.argv[1], as_version=4), kernel_name='python3').execute()"
)
# The clock starts after the import, so that a slow machine is not taken for a hang.
_WATCHDOG = (
    "import faulthandler, runpy, sys, torch\n"
    "faulthandler.dump_traceback_later(float(sys.argv[1]), exit=True)\n"
    "del sys.argv[:2]\n"
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


class Workspace:
    def __init__(self, case: Case, scratch: Path, setup: Setup) -> None:
        self.case, self.scratch, self.setup = case, scratch, setup
        self.out = scratch / "out"
        self.python = self._install_site() if case.site else setup.python

    def project(self) -> Path:
        """A new copy of the program, since a run may write to it."""
        answers = shutil.ignore_patterns("best.py", "case.toml", "site", "__pycache__")
        return shutil.copytree(self.case.folder, self._new_folder(), ignore=answers, dirs_exist_ok=True)

    def plain(self) -> Run:
        """Run the program without the tool."""
        return run([*self._launch(self.case.entry), *self.case.args], self.project(), self.setup)

    def reduce(self) -> Run:
        case = self.case
        arguments = ["--", *case.args] if case.args else []
        options = ["--out", str(self.out), "--python", str(self.python), *case.options]
        return run([self.setup.tool, "reduce", case.entry, *options, *arguments], self.project(), self.setup)

    def alone(self, source: str) -> Run:
        """Run a script in a folder that holds only it, and the result's data/ if there is one."""
        folder = self._new_folder()
        (folder / "repro.py").write_text(source, encoding="utf-8")
        if (self.out / "data").is_dir():
            shutil.copytree(self.out / "data", folder / "data")
        return run(self._launch("repro.py"), folder, self.setup)

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def _launch(self, entry: str) -> list[str | Path]:
        if entry.endswith(".ipynb"):
            return [self.python, "-c", NBCLIENT, entry]
        if self.case.kind == "hang":
            return [self.python, "-c", _WATCHDOG, str(self.case.patience), entry]
        return [self.python, entry]

    def _install_site(self) -> Path:
        """Return an interpreter that has the case's site/ on its path."""
        site = shutil.copytree(self.case.folder / self.case.site, self.scratch / "site")
        if (site / "build.py").exists():
            built = run([self.setup.python, "build.py"], site, self.setup)
            if built.code:
                raise RuntimeError(f"{self.case.name}: site/build.py failed:\n{built.err}")
        wrapper = self.scratch / "python"
        wrapper.write_text(
            "#!/bin/sh\n"
            f'export PYTHONPATH={shlex.quote(str(site))}"${{PYTHONPATH:+:$PYTHONPATH}}"\n'
            f'exec {shlex.quote(str(self.setup.python))} "$@"\n'
        )
        wrapper.chmod(0o755)
        return wrapper
