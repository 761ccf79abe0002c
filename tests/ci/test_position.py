import json

import pytest

from shapebisect.ci.position import file_line
from shapebisect.model.failure import Place
from tests.notebooks.building import code, markdown, notebook

SAME = "x = 1\n\ny = ']}\"'\nx = 1"
DECOY = {**code(SAME), "outputs": [{"output_type": "stream", "source": ["x = 1"], "cells": []}]}
NOTEBOOK = notebook(markdown("é\nx = 1"), DECOY, SAME, source=["x = 1"])


def line_of(tmp_path, data, cell, line):
    (tmp_path / "n.ipynb").write_bytes(data)
    return file_line(Place(str(tmp_path / "n.ipynb"), line, cell))


@pytest.mark.parametrize(("end", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_equal_lines_are_told_apart(tmp_path, end, encoding):
    text = json.dumps(NOTEBOOK, indent=1, ensure_ascii=False)
    starts = [number for number, line in enumerate(text.split("\n"), 1) if line == '    "x = 1\\n",']
    data = text.replace("\n", end).encode(encoding)
    assert [line_of(tmp_path, data, 2, line) for line in (1, 4)] == [starts[0], starts[0] + 3]
    assert [line_of(tmp_path, data, 3, line) for line in (1, 2, 99)] == [starts[1] + n for n in (0, 1, 3)]


def test_a_source_that_is_one_string_has_one_line(tmp_path):
    assert line_of(tmp_path, b'{"cells": [\n{"cell_type": "code",\n"source": "a\\nb"}]}', 1, 2) == 3


def test_format_3(tmp_path):
    data = b'{"worksheets": [{"cells": [{}]},\n{"cells": [{"input": [\n"a",\n"b",\n"c"]}]}]}'
    assert line_of(tmp_path, data, 2, 2) == 4


@pytest.mark.parametrize("data", [b"", b'{"cells": [', b'{"cells": []}'])
def test_a_file_that_changed_meanwhile_gives_its_first_line(tmp_path, data):
    assert line_of(tmp_path, data, 1, 2) == 1
