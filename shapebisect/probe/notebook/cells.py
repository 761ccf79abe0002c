"""Runs in a kernel, and tells the recorder which cell and line each piece of code comes from.

All that IPython runs, a magic's body too, goes through `transform_cell`, `ast_parse` and the compiler.
The first is made to keep the cell's line numbers, the second marks the tree with the cell's key, and
the third hands the marked code to the recorder.
"""

from __future__ import annotations

import ast
import contextlib
import gc
import json
import linecache
import os
import sys
from types import CodeType, FrameType, FunctionType
from typing import Any, Callable, Iterator

from .magics import aligned, leading_blanks, only_wraps_body, plain

_MARK = "_shapebisect_cell"


class Cells:
    """`name` gives the key of a cell that the kernel was asked to run, or None to leave it out."""

    def __init__(self, places: Any, shell: Any, name: Callable[[str], str | None], root: str) -> None:
        self._places = places
        self._shell = shell
        self._root = root
        self._transform = shell.transform_cell
        # Who names whole cells: the kernel's client, and then each `%run` of another notebook.
        self._namers: list[tuple[Callable[[str], str | None], FrameType | None]] = [(name, None)]
        self._unparsed: dict[str, Callable[[], str | None]] = {}
        self._written: dict[str, dict[int, str]] = {}
        self._plain: dict[str, dict[int, str]] = {}
        self._codes: dict[int, tuple[CodeType, str, int]] = {}
        self._files: dict[str, tuple[str, int]] = {}

    def install(self) -> Callable[[], None]:
        """Hook into the shell. Returns the function that unhooks."""
        cells, shell = self, self._shell
        compiler_class, run_file = type(shell.compile), shell.safe_execfile_ipy

        class Compiler(compiler_class):  # type: ignore[misc,valid-type]
            def ast_parse(self, source: str, *args: Any, **kwargs: Any) -> Any:
                key = cells._unparsed.pop(source, lambda: None)()
                tree = super().ast_parse(source, *args, **kwargs)
                for node in ast.walk(tree):
                    if key and isinstance(node, (ast.stmt, ast.expr)):
                        setattr(node, _MARK, key)
                return tree

            def __call__(self, tree: Any, *args: Any, **kwargs: Any) -> Any:
                code = super().__call__(tree, *args, **kwargs)
                nodes = ast.walk(tree) if isinstance(tree, ast.AST) else ()
                key = next((getattr(node, _MARK) for node in nodes if hasattr(node, _MARK)), None)
                if key:
                    cells._claim_compiled(code, key)
                return code

        def run_notebook_file(path: Any, *args: Any, **kwargs: Any) -> Any:
            self._namers.append((in_order(_cells_of(str(path), self._root)), sys._getframe()))
            try:
                return run_file(path, *args, **kwargs)
            finally:
                self._namers.pop()

        def uninstall() -> None:
            shell.compile.__class__ = shell.compiler_class = compiler_class
            shell.transform_cell, shell.safe_execfile_ipy = self._transform, run_file

        shell.compile.__class__ = shell.compiler_class = Compiler
        shell.transform_cell, shell.safe_execfile_ipy = self._transform_in_place, run_notebook_file
        return uninstall

    def _claim_compiled(self, code: CodeType, key: str) -> None:
        text = "".join(linecache.getlines(code.co_filename))
        if only_wraps_body(text):
            # The line `%%time` is no place to send a reader to, so the recorder does not learn of it.
            self._codes[id(code)] = (code, key, 0)
            return
        self.claim_code(code, key)
        if text:  # What torch.compile and TorchScript make of a function keeps only its file's name.
            self.claim_file(code.co_filename, key)

    def claim_code(self, code: CodeType, key: str, offset: int = 0) -> None:
        self._places.alias(code, key, offset)
        for inner in _nested(code):
            self._codes[id(inner)] = (inner, key, offset)

    def claim_file(self, filename: str, key: str, offset: int = 0) -> None:
        self._places.alias_file(filename, key, offset)
        self._files[filename] = (key, offset)

    def add_source(self, key: str, raw: str, transformed: str) -> None:
        """Add to the text of `key`: a pasted session is one source that arrives a statement at a time."""
        self._written.setdefault(key, {}).update(_numbered(raw.split("\n")))
        known = self._plain.setdefault(key, {})
        # A magic's body that cannot be tokenized is for the magic to report.
        with contextlib.suppress(SyntaxError):
            known.update(_numbered(plain(transformed, self._transform)))
        last = max(known, default=0)
        self._places.add_source(key, "".join(known.get(line, "") + "\n" for line in range(1, last + 1)))

    def written(self, key: str, line: int) -> str:
        return self._written[key].get(line, "")

    def place(self, frame: FrameType, line: int) -> tuple[str, int] | None:
        origin = self._codes.get(id(frame.f_code), ())[1:] or self._files.get(frame.f_code.co_filename)
        return (origin[0], line + origin[1]) if origin else None

    def _transform_in_place(self, raw: str) -> str:
        transformed = aligned(raw, self._transform(raw))
        name, boundary = self._namers[-1]
        caller = self._caller(boundary)
        if caller is None:
            # Named only once it is parsed, since the kernel transforms each cell more than once.
            self._unparsed[transformed] = lambda: self._enter(name(raw), raw, transformed)
            return transformed
        key, line = caller
        magic = self.written(key, line)
        if "%" not in magic:
            return transformed
        is_body = raw.endswith("\n") and "%%" in magic
        if not is_body and "\n" in raw.strip():
            return transformed
        transformed = "\n" * (line if is_body else line - 1) + transformed
        self._unparsed[transformed] = lambda: key
        return transformed

    def _enter(self, key: str | None, raw: str, transformed: str) -> str | None:
        if key:
            self.add_source(key, raw, transformed)
        return key

    def _caller(self, boundary: FrameType | None) -> tuple[str, int] | None:
        for frame in _running():
            if frame is boundary:
                break
            place = self.place(frame, frame.f_lineno)
            if place:
                return place
        return None


def in_order(cells: list[tuple[str, str]]) -> Callable[[str], str | None]:
    """Names cells, given as keys and sources, as they are run. Order tells equal sources apart."""
    left = list(cells)

    def name(raw: str) -> str | None:
        for index, (key, source) in enumerate(left):
            if source == raw:
                del left[: index + 1]
                return key
        return None

    return name


def watch(session: Any, shell: Any) -> Callable[[], None]:
    """Count a live kernel's cells, past and future, as user code. Returns the function that stops it."""
    history = shell.history_manager.input_hist_raw

    def name(raw: str) -> str | None:
        return f"notebook#{len(history) - 1}" if raw.strip() == history[-1].strip() else None

    cells = Cells(session.places, shell, name, os.getcwd())
    origins = {}
    for count, raw in enumerate(history):
        with contextlib.suppress(SyntaxError):
            cells.add_source(f"notebook#{count}", raw, aligned(raw, shell.transform_cell(raw)))
            for text, offset in _bodies(raw):
                origins[shell.transform_cell(text).strip()] = (f"notebook#{count}", offset)
    for filename in list(linecache.cache):
        if filename in getattr(shell.compile, "_filename_map", ()) or filename.startswith("<ipython-input"):
            origin = origins.get("".join(linecache.getlines(filename)).strip())
            if origin:
                cells.claim_file(filename, *origin)
    _claim_timed(cells, history, shell.transform_cell)
    return cells.install()


def _claim_timed(cells: Cells, history: list[str], transform: Callable[[str], str]) -> None:
    """The body of a `%%time` is in no file, so its code is known only by compiling the body again."""
    origins = {}
    for count, raw in enumerate(history):
        body, offset = _bodies(raw)[-1]
        if "%%time" in raw[: len(raw) - len(body)]:
            with contextlib.suppress(SyntaxError, ValueError):
                for code in _nested(compile(transform(body), "<timed exec>", "exec", dont_inherit=True)):
                    origins[code] = (f"notebook#{count}", offset)
    for thing in gc.get_objects() if origins else ():
        if type(thing) is FunctionType and thing.__code__.co_filename == "<timed exec>":
            with contextlib.suppress(KeyError):
                cells.claim_code(thing.__code__, *origins[thing.__code__])
    running = [frame.f_code for frame in _running() if frame.f_code.co_filename.startswith("<timed ")]
    bodies = _bodies(history[-1])
    if running and len(bodies) > 1 and running[-1].co_name == "<module>":
        cells.claim_code(running[-1], f"notebook#{len(history) - 1}", bodies[-1][1])


def _bodies(raw: str) -> list[tuple[str, int]]:
    """The cell and the bodies of its cell magics, each with the offset that IPython's numbering needs."""
    found = [(raw, leading_blanks(raw))]
    while raw.lstrip().startswith("%%"):
        raw = raw.lstrip().partition("\n")[2]
        found.append((raw, found[-1][1] + 1 + leading_blanks(raw)))
    return found


def _cells_of(path: str, root: str) -> list[tuple[str, str]]:
    """The keys and sources of a file that `%run` runs in the notebook's namespace."""
    path = os.path.expanduser(path)
    try:
        name = os.path.relpath(path, root).replace(os.sep, "/")
        with open(path, encoding="utf-8") as file:
            if not path.endswith(".ipynb"):
                return [(name, file.read())]
            cells = enumerate(json.load(file)["cells"], 1)
        return [(f"{name}#{n}", "".join(cell["source"])) for n, cell in cells if cell["cell_type"] == "code"]
    except (OSError, ValueError, LookupError, TypeError):
        return []


def _numbered(lines: list[str]) -> dict[int, str]:
    return {number: line for number, line in enumerate(lines, 1) if line}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _running() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back
