"""Reads the cells to run from a notebook, and checks that there is a kernel to run them in.

The JSON is read directly. nbformat refuses files that Jupyter opens (a BOM, a stray key of Colab's),
loses the language of format 3, and takes longer to import than a kernel takes to start.
"""

import json
import re
import subprocess
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from shapebisect.model.errors import UserError
from shapebisect.model.launch import Launch
from shapebisect.target.interpreter import install_command, install_extra
from shapebisect.target.notebook.cell import Cell
from shapebisect.target.notebook.pasted import read_paste

_CELL_TYPES = ("code", "markdown", "raw", "heading", "html", "plaintext")
# The tags of nbclient, nbmake and nbval. nbval also reads its own from comments.
_SKIP = {"skip-execution", "nbval-skip"}
_RAISES = {"raises-exception", "nbval-raises-exception"}
_NBVAL_COMMENT = re.compile(r"^[ \t]*#+[ \t]*(NBVAL_\w+)[ \t]*$", re.M)
# Colab lets comments, such as `#@title`, stand before a cell magic. IPython does not.
_COMMENTS_BEFORE_MAGIC = re.compile(r"\A(?:[ \t]*(?:#.*)?\n)+(?=%%)")
_OTHER_KERNELS = re.compile(r"(ir|julia|bash|octave|matlab|scala|xcpp|rust|gophernotes)(?![a-z_])")
_SNIFFED_BYTES = 4096
_NOTEBOOK_START = re.compile(
    rb'[\x80-\xff\s]*\{\s*"(?:cells|metadata|nbformat|nbformat_minor|worksheets)"\s*:'
)
_HAS_IPYKERNEL = "import importlib.util as u, sys; sys.exit(0 if u.find_spec('ipykernel') else 40)"


def is_notebook(path: Path) -> bool:
    """By its content too: under another name it would run as Python, as a dict that does nothing."""
    with path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES).replace(b"\0", b"")
    return path.suffix.lower() == ".ipynb" or bool(_NOTEBOOK_START.match(start))


def check_notebook(launch: Launch) -> None:
    """Raise `UserError` unless the notebook or session can be read, and a kernel started for it."""
    read_cells(launch)
    if not all(map(find_spec, ("nbclient", "nbformat"))):
        raise UserError(f"{launch.target} needs the notebooks extra: {install_extra('notebooks')}")
    try:
        asked = subprocess.run(
            [launch.python, "-c", _HAS_IPYKERNEL], stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"{launch.python} does not run: {error}") from None
    if asked.returncode == 40:
        install = install_command(launch.python, "ipykernel")
        raise UserError(f"{launch.target} needs ipykernel in the interpreter that runs it: {install}")


def read_cells(launch: Launch) -> list[Cell]:
    path = launch.cwd / launch.target
    return read_paste(path).cells if launch.kind == "session" else read_notebook(path, launch.target)


def read_notebook(path: Path, name: str) -> list[Cell]:
    """The code cells that are to run, in order. Errors call the file `name`."""
    try:
        notebook = _load(path)
        cells = _all_cells(notebook)
        metadata = _table(notebook, "metadata")
        _check_language(metadata, cells)
        read = [_read_cell(cell, number, metadata) for number, cell in enumerate(cells, 1)]
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    return [cell for cell in read if cell is not None]


def _load(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UserError(error.strerror) from None
    if not data.strip():
        raise UserError("the file is empty")
    if data.startswith(b"version https://git-lfs"):
        raise UserError("this is a Git LFS pointer, not the notebook; run `git lfs pull`")
    try:
        notebook = json.loads(data)  # From bytes, it honours a BOM and detects UTF-16.
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"line {line} is not UTF-8, which a notebook must be") from None
    except RecursionError:
        raise UserError("not a notebook: its JSON is nested too deeply") from None
    except json.JSONDecodeError as error:
        if re.search(rb"^<{7} ", data, re.M):
            raise UserError("the notebook holds an unresolved merge conflict") from None
        problem = error.msg.removesuffix(" at").removesuffix(" starting")
        raise UserError(f"torn, or not a notebook: bad JSON at line {error.lineno} ({problem})") from None
    if not isinstance(notebook, dict):
        raise UserError("not a notebook: it has no cells")
    return notebook


def _all_cells(notebook: dict[str, Any]) -> list[dict[str, Any]]:
    version = notebook.get("nbformat")
    if isinstance(version, int) and version > 4:
        raise UserError(f"notebook format {version} is not supported; 3 and 4 are")
    sheets = [notebook] if "cells" in notebook else notebook.get("worksheets")
    if not isinstance(sheets, list) or not all(
        isinstance(sheet, dict) and isinstance(sheet.get("cells"), list) for sheet in sheets
    ):
        raise UserError("not a notebook: it has no list of cells")
    cells = [cell for sheet in sheets for cell in sheet["cells"]]
    for number, cell in enumerate(cells, 1):
        kind = cell.get("cell_type") if isinstance(cell, dict) else None
        # To pass over a cell of an unknown type could pass a notebook whose code never ran.
        if kind not in _CELL_TYPES:
            raise UserError(f"cell {number} has the unknown cell_type {kind!r:.40}")
    return cells


def _check_language(metadata: dict[str, Any], cells: list[dict[str, Any]]) -> None:
    kernel = _table(metadata, "kernelspec")
    known_kernel = _OTHER_KERNELS.match(str(kernel.get("name")))
    claims = [
        kernel.get("language"),
        _table(metadata, "language_info").get("name"),
        metadata.get("language"),
        *(cell.get("language") for cell in cells if cell["cell_type"] == "code"),
        known_kernel and known_kernel[1].replace("ir", "R"),
    ]
    language = next((claim for claim in claims if isinstance(claim, str) and claim.strip()), "python")
    if "python" not in language.lower():
        raise UserError(f"the notebook is in {language[:40]!r}, and only Python is supported")


def _read_cell(cell: dict[str, Any], number: int, metadata: dict[str, Any]) -> Cell | None:
    if cell["cell_type"] != "code":
        return None
    source = _source(cell, number)
    tags = _table(cell, "metadata").get("tags")
    marks = {str(tag) for tag in tags} if isinstance(tags, list) else set()
    marks |= {mark.lower().replace("_", "-") for mark in _NBVAL_COMMENT.findall(source)}
    if marks & _SKIP or not source.strip():
        return None
    if "colab" in metadata:
        source = _COMMENTS_BEFORE_MAGIC.sub(lambda comments: "\n" * comments[0].count("\n"), source)
    settings = {
        **_table(metadata, "nbsphinx"),
        **_table(metadata, "execution"),
        **_table(_table(cell, "metadata"), "execution"),
    }
    timeout = settings.get("timeout")
    return Cell(
        source,
        number,
        may_raise=bool(marks & _RAISES) or settings.get("allow_errors") is True,
        timeout=timeout if isinstance(timeout, int | float) and timeout > 0 else None,
    )


def _source(cell: dict[str, Any], number: int) -> str:
    source = cell.get("source", cell.get("input"))
    if isinstance(source, list) and all(isinstance(line, str) for line in source):
        # Early files of format 3 keep their lines without line ends.
        unended = "input" in cell and not any(line.endswith(("\n", "\r")) for line in source)
        source = ("\n" if unended else "").join(source)
    if not isinstance(source, str):
        raise UserError(f"the source of cell {number} is not text")
    return re.sub(r"\r\n?", "\n", source)


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    found = parent.get(key)
    return found if isinstance(found, dict) else {}
