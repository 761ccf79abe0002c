import pytest
from hypothesis import given
from hypothesis import strategies as st

from shapebisect.model.errors import UserError
from shapebisect.target.notebook.pasted import is_paste, read_paste
from shapebisect.target.notebook.text import read_lines
from tests.readers.altering import altered_bytes, result_or_one_line, seeded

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
    assert is_paste(path)
    return [(cell.line, cell.source) for cell in read_paste(path).cells]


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
    assert [cell.may_raise for cell in read_paste(saved(tmp_path, text)).cells] == [True, False, False, False]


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
    assert not is_paste(saved(tmp_path, source, "train.py"))


def test_a_session_may_be_saved_as_py(tmp_path):
    assert is_paste(saved(tmp_path, SESSION, "bug.py"))
    assert not is_paste(tmp_path / "missing.py")


def test_prompts_without_code_are_refused(tmp_path):
    with pytest.raises(UserError, match="no code"):
        read_paste(saved(tmp_path, ">>>\n>>> \n"))


TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 2\nRuntimeError: it can\'t (2x3)\n'
REPORT = f"""\
### Describe the bug

It's failing, after
```bash
pip install torch
```
1. this setup:
   ```python
   import torch
   x = torch.ones(2)
   ```
<details>
```
print(x)
```
```python
tensor([1., 1.])
```
</details>

```
>>> x @ y
{TRACEBACK}```

```
PyTorch version: 2.13.0
```
"""


@pytest.mark.parametrize("name", ["report.md", "report.txt"])
def test_a_bug_report_gives_its_code_in_order_and_the_error_that_it_shows(tmp_path, name):
    path = saved(tmp_path, REPORT, name)
    assert is_paste(path)
    paste = read_paste(path)
    assert [(cell.line, cell.source) for cell in paste.cells] == [
        (9, "import torch\nx = torch.ones(2)"),
        (14, "print(x)"),
        (22, "x @ y"),
    ]
    assert paste.shown == ("RuntimeError", "it can't (2x3)")


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        ("    a = 1\n    if a:\n        f(a)\n", [(1, "a = 1\nif a:\n    f(a)")]),
        (f"a = 1\nf(a)\n{TRACEBACK}", [(1, "a = 1\nf(a)")]),
        (f"a = 1\nf(a)\n\nI get:\n$ python a.py\n{TRACEBACK}", [(1, "a = 1\nf(a)")]),
        ("a = 1\nf(a)\n-----\nKeyError    Traceback (most recent call last)\n", [(1, "a = 1\nf(a)")]),
        (
            "a = 1  # a bus error\nf(a)\nSegmentation fault (core dumped)\n",
            [(1, "a = 1  # a bus error\nf(a)")],
        ),
        ("a = 1\n>>> f(a)\n", [(1, "a = 1"), (2, "f(a)")]),
        ('"""Colab"""\n!echo it\'s\nf()\n', [(1, '"""Colab"""\n!echo it\'s\nf()')]),
        ("get_ipython().system('ls')\na = 1\n", [(1, "get_ipython().system('ls')\na = 1")]),
        (
            "# %%\n%%bash\nls -l |\n# %%\n%%time\na = 1\n",
            [(1, "# %%"), (2, "%%bash\nls -l |"), (4, "# %%"), (5, "%%time\na = 1")],
        ),
    ],
    ids=[
        "indented",
        "traceback",
        "introduced",
        "ipython",
        "crash",
        "mixed",
        "colab",
        "nbconvert",
        "jupytext",
    ],
)
def test_code_as_people_save_it(tmp_path, content, wanted):
    assert [(line, source.rstrip()) for line, source in statements(tmp_path, content)] == wanted


def test_a_session_in_a_windows_code_page(tmp_path):
    assert statements(tmp_path, ">>>\xa0name = 'é'\n".encode("cp1252")) == [(1, "name = 'é'")]


def test_a_report_without_code_never_passes_as_a_script(tmp_path):
    path = saved(tmp_path, "# It crashes\n", "report.md")
    assert is_paste(path)
    with pytest.raises(UserError, match="no code"):
        read_paste(path)


@seeded
@given(content=st.sampled_from([SESSION, REPORT]).flatmap(lambda text: altered_bytes(text.encode())))
def test_an_altered_paste_gives_cells_at_their_lines_or_one_line(tmp_path, content):
    path = saved(tmp_path, content)
    paste = result_or_one_line(lambda: read_paste(path)) if is_paste(path) else None
    lines = read_lines(path)
    for cell in paste.cells if paste else []:
        for number, line in enumerate(cell.source.split("\n"), cell.line):
            assert line.strip().replace("\ufffd", "\0") in lines[number - 1].replace("\ufffd", "\0")
