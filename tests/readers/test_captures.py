import json
from pathlib import Path

import pytest
from hypothesis import given

from shapebisect.model.errors import UserError
from shapebisect.target.capture_file import MAGIC, read_capture
from tests.readers.altering import altered_bytes, altered_json, result_or_one_line, seeded

WHOLE = (Path(__file__).parents[1] / "behaviour" / "format-1.capture").read_bytes()
START = len(MAGIC) + 8
END = START + int.from_bytes(WHOLE[len(MAGIC) : START], "little")


def stored_header():
    return json.loads(WHOLE[START:END])


def read(folder, header):
    text = json.dumps(header).encode()
    (folder / "run.capture").write_bytes(MAGIC + len(text).to_bytes(8, "little") + text + WHOLE[END:])
    return read_capture(folder / "run.capture")


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (("failure", "message"), 7, r"Expected `str`, got `int` - at `\$.failure.message`"),
        (("failure", "kind"), "sulk", "sulk"),
        (("sources",), {"train.py": None}, "sources"),
        (("environment", "packages"), 3, "environment is malformed"),
        (("trace", "ops", 0, "step"), [], "step"),
        (("trace", "ops", 0, "args"), [{"set": []}], "no known form"),
        (("trace", "ops", 0, "writes"), [10**6], "a value that it does not hold"),
        (("trace", "values", 0, "shape"), [-1], "shape"),
        (("trace", "places", 0, "line"), "first", "line"),
    ],
)
def test_a_field_of_the_wrong_type_is_named(tmp_path, path, value, cause):
    header = parent = stored_header()
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    with pytest.raises(UserError, match=f"damaged .*{cause}"):
        read(tmp_path, header)


def test_what_real_programs_leave_in_a_capture_is_read(tmp_path):
    header = stored_header()
    header["failure"]["message"] = "no file \udcff.png"
    header["trace"]["losses"] = [[1, float("inf")]]
    header["trace"]["ops"][0]["training"] = 0
    header["from_a_later_release"] = 1
    capture = read(tmp_path, header)
    assert capture.failure.message == "no file \udcff.png"
    assert capture.trace.losses == ((1, float("inf")),)
    assert capture.trace.graph.ops[0].training is False
    labels = [it for it in capture.trace.graph.values.values() if it.dtype == "int64" and it.range]
    assert {type(it.range.high) for it in labels} == {int}


@seeded
@given(header=altered_json(stored_header()))
def test_an_altered_header_gives_a_capture_or_one_line(tmp_path, header):
    capture = result_or_one_line(lambda: read(tmp_path, header))
    if capture is not None and capture.trace is not None:
        graph = capture.trace.graph
        assert all(len(it.numbers()) in (0, it.numel) for it in graph.inputs)
        assert all(isinstance(graph.title(op), str) for op in graph.ops)


@seeded
@given(content=altered_bytes(WHOLE))
def test_an_altered_file_gives_a_capture_or_one_line(tmp_path, content):
    (tmp_path / "run.capture").write_bytes(content)
    result_or_one_line(lambda: read_capture(tmp_path / "run.capture"))
