import json
import sys
import venv
from pathlib import Path

import pytest
from hypothesis import given

from shapebisect.model.errors import UserError
from shapebisect.model.launch import Launch
from shapebisect.target.launch import find_launch
from shapebisect.target.notebook import reading as reader
from shapebisect.target.notebook.cell import Cell
from tests.notebooks.building import code, markdown, notebook, write
from tests.readers.altering import altered_bytes, altered_json, result_or_one_line, seeded

CLEAN = notebook(markdown("# Größe"), "a = 'é'\nb = 2")
TEXT = json.dumps(CLEAN, indent=1, ensure_ascii=False)


def read(tmp_path, content):
    path = tmp_path / "n.ipynb"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return reader.read_notebook(path, "n.ipynb")


def format_3(source, language="python"):
    heading = {"cell_type": "heading", "level": 1, "source": ["Title"]}
    cell = {"cell_type": "code", "language": language, "input": source, "outputs": []}
    return {"nbformat": 3, "metadata": {"name": ""}, "worksheets": [{"cells": [heading]}, {"cells": [cell]}]}


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        notebook(markdown(""), "a = 'é'\r\nb = 2"),
        {
            "cells": [
                {"cell_type": "raw"},
                {"cell_type": "code", "source": "a = 'é'\nb = 2", "metadata": None},
            ]
        },
        {**CLEAN, "metadata": {"kernelspec": {"name": "iris-env", "display_name": "Not installed"}}},
        format_3(["a = 'é'\n", "b = 2"]),
        format_3(["a = 'é'", "b = 2"]),
    ],
    ids=["clean", "bom", "utf16", "crlf", "crlf-source", "bare", "other-kernel", "v3", "v3-unended"],
)
def test_every_form_reads_like_the_clean_one(tmp_path, content):
    assert read(tmp_path, content) == [Cell("a = 'é'\nb = 2", 2)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (TEXT.encode()[:150], "torn"),
        (TEXT.encode("cp1252"), "not UTF-8"),
        (b"{\n<<<<<<< HEAD\n", "merge conflict"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"[" * 100_000, "nested too deeply"),
        ([], "not a notebook"),
        ({"cells": 3}, "not a notebook"),
        ({"cells": [None]}, "cell 1"),
        ({"cells": [{"cell_type": "Code", "source": "1 / 0"}]}, "unknown cell_type 'Code'"),
        ({"cells": [{"cell_type": "code", "source": [1]}]}, "cell 1"),
        ({**CLEAN, "nbformat": 5}, "format 5"),
        (notebook("x <- 1", kernelspec={"language": "R", "name": "ir"}), "in 'R'"),
        (notebook("x <- 1", kernelspec={"name": "ir"}), "in 'R'"),
        (notebook("1", language_info={"name": "ju\nlia"}), "only Python"),
        (format_3("1", language="julia"), "in 'julia'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line_with_its_name_and_the_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=rf"\An\.ipynb: .*{cause}.*\Z"):
        read(tmp_path, content)


def test_tags_and_comments_skip_cells_and_excuse_errors(tmp_path):
    cells = read(
        tmp_path,
        notebook(
            code("a", "skip-execution"),
            code("b", "nbval-skip"),
            "# NBVAL_SKIP\nc",
            code("d", "raises-exception"),
            code("e", "nbval-raises-exception"),
            "# NBVAL_RAISES_EXCEPTION\nf",
            " \n",
            code("print('NBVAL_SKIP')", "parameters"),
        ),
    )
    assert [(cell.number, cell.may_raise) for cell in cells] == [(4, True), (5, True), (6, True), (8, False)]


def test_a_cell_overrides_the_notebooks_execution_metadata(tmp_path):
    timed = code("a", execution={"iopub.status.busy": "2024-01-01T00:00:00Z"})
    cells = [timed, code("b", execution={"timeout": -1}), code("c", execution={"timeout": 2})]
    found = read(tmp_path, notebook(*cells, execution={"timeout": 30, "allow_errors": True}))
    assert [(cell.timeout, cell.may_raise) for cell in found] == [(30, True), (None, True), (2, True)]


def test_colabs_title_may_stand_before_a_cell_magic(tmp_path):
    (cell,) = read(tmp_path, notebook("#@title Train\n%%time\nx = 1", colab={"provenance": []}))
    assert cell.source == "\n%%time\nx = 1"


def launch(tmp_path, python):
    return Launch("notebook", write(tmp_path / "n.ipynb", "1").name, (), Path(python), tmp_path)


def test_an_interpreter_without_ipykernel_is_told_what_to_install(tmp_path):
    reader.check_notebook(launch(tmp_path, sys.executable))
    venv.create(tmp_path / "bare", symlinks=True)
    with pytest.raises(UserError, match="bare/bin/python -m pip install ipykernel"):
        reader.check_notebook(launch(tmp_path, tmp_path / "bare/bin/python"))


def test_without_the_extra_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nbclient", None)
    with pytest.raises(UserError, match=r"-m pip install .*'nbclient>="):
        reader.check_notebook(launch(tmp_path, sys.executable))


@pytest.mark.parametrize(
    ("name", "encoding"), [("n.IPYNB", "utf-8"), ("n.txt", "utf-16"), ("n.py", "utf-8-sig")]
)
def test_a_notebook_is_one_under_any_name(tmp_path, name, encoding):
    (tmp_path / name).write_text(TEXT, encoding)
    assert find_launch(str(tmp_path / name), [], Path(sys.executable)).kind == "notebook"


@seeded
@given(content=altered_json(notebook(markdown("a"), code("b", "nbval-skip"), "c", execution={"timeout": 5})))
def test_an_altered_notebook_gives_cells_or_one_line(tmp_path, content):
    for cell in result_or_one_line(lambda: read(tmp_path, content)) or []:
        assert cell.source.strip() and (cell.timeout is None or cell.timeout > 0)


@seeded
@given(content=altered_bytes(TEXT.encode()))
def test_an_altered_file_gives_cells_or_one_line(tmp_path, content):
    result_or_one_line(lambda: read(tmp_path, content))
