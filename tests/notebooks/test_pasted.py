import pytest

from shapebisect.model.errors import UserError
from shapebisect.target.notebook.pasted import is_session, read_session

SESSION = """\
Python 3.11.7 on linux
>>> x = torch.zeros(9, 9)
>>> x
tensor([[0., 0.],
        ...,
        [0., 0.]])
>>> def f(a):
...     return a
...
>>>
>>> f(x)
"""
READ = [(2, "x = torch.zeros(9, 9)"), (3, "x"), (7, "def f(a):\n    return a\n"), (11, "f(x)")]


def saved(tmp_path, content, name="report.txt"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def statements(tmp_path, content):
    path = saved(tmp_path, content)
    assert is_session(path)
    return [(cell.line, cell.source) for cell in read_session(path)]


@pytest.mark.parametrize(
    "content",
    [
        SESSION,
        SESSION.replace("\n", "\r\n").encode("utf-8-sig"),
        SESSION.encode("utf-16"),
        SESSION.replace(" ", "\xa0").replace("\n", "  \n"),
        "".join(f"    {line}" for line in SESSION.splitlines(keepends=True)),
        "".join(f"> {line}" for line in SESSION.splitlines(keepends=True)),
        SESSION.replace(">>>", "In [7]:").replace("\n...", "\n   ...:"),
    ],
    ids=["clean", "windows", "utf16", "from-a-browser", "indented", "quoted", "ipython"],
)
def test_input_is_kept_with_its_lines_and_output_is_dropped(tmp_path, content):
    assert statements(tmp_path, content) == READ


def test_input_goes_on_without_dots(tmp_path):
    text = ">>> a = [1,\n  2]\n>>> for i in a:\n    b = i\n    print(b)\n\n1\n2\n>>> a\n[1, 2]\n"
    assert statements(tmp_path, text) == [
        (1, "a = [1,\n  2]"),
        (3, "for i in a:\n    b = i\n    print(b)"),
        (9, "a"),
    ]


def test_only_errors_before_the_last_one_are_excused(tmp_path):
    text = ">>> a\nNameError: a\n>>> b\n>>> c\nSegmentation fault (core dumped)\n>>> d\n"
    assert [cell.may_raise for cell in read_session(saved(tmp_path, text))] == [True, False, False, False]


@pytest.mark.parametrize(
    "source",
    [
        'def f():\n    """\n    >>> f()\n    """\n',
        'def f(:\n    """\n    >>> f()\n    """\n',
        "x = (\n<<<<<<< HEAD\n=======\n>>>>>>> theirs\n",
        "just words\n",
    ],
    ids=["doctest", "doctest-and-syntax-error", "merge-conflict", "no-prompt"],
)
def test_a_program_is_no_session(tmp_path, source):
    assert not is_session(saved(tmp_path, source, "train.py"))


def test_a_session_may_be_saved_as_py(tmp_path):
    assert is_session(saved(tmp_path, SESSION, "bug.py"))
    assert not is_session(tmp_path / "missing.py")


def test_prompts_without_code_are_refused(tmp_path):
    with pytest.raises(UserError, match="no code"):
        read_session(saved(tmp_path, ">>>\n>>> \n"))
