import pytest
from IPython.core.inputtransformer2 import TransformerManager

from shapebisect.probe.notebook.magics import aligned, plain

transform = TransformerManager().transform_cell


@pytest.mark.parametrize(
    ("cell", "lines"),
    [
        ("\n\nx = 1", ["", "", "x = 1"]),
        (">>> x = 1\n>>> if x:\n...     y = 2", ["x = 1", "if x:", "    y = 2"]),
        ("!pip install a \\\n  b\nx = 1 + \\\n  2\ny = 3", ["", "", "x = 1 + \\", "  2", "y = 3"]),
        ("for i in r:\n    !ls\n    %time y = f(i)", ["for i in r:", "    pass", "    y = f(i)"]),
        ("y = %time f(x)\nfiles = !ls", ["y = f(x)", "files = None"]),
        ("%timeit -n 10 -r3 -q -x @ y", ["-x @ y"]),
        ("\n%%capture out\n%%time\n\nx = 1", ["", "", "", "", "x = 1"]),
        ("%%timeit -n1 x = 1\nf(x)", ["x = 1", "f(x)"]),
        ("%%writefile a.py\nx = 1", [""]),
        ("%env A=b c\n%env B=$HOME\nx", ["import os; os.environ['A'] = 'b c'", "", "x"]),
    ],
)
def test_plain_python_keeps_the_cells_line_numbers(cell, lines):
    assert plain(aligned(cell, transform(cell)), transform) == lines
