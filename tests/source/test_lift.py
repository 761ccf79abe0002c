from textwrap import dedent

import pytest

from shapebisect.syntax.definitions import (
    smaller_definitions,
    with_returned_gradient,
    without_parameter,
)
from shapebisect.syntax.lift import lift
from shapebisect.syntax.link import link

FUNCTION = """\
import torch


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias):
        norm = weight.abs().mean()
        ctx.save_for_backward(x, norm)
        return x @ (weight / norm).t() + bias

    @staticmethod
    def backward(ctx, grad):
        x, norm = ctx.saved_tensors
        grad_weight = x.t() @ grad
        return grad * norm, grad_weight, grad.sum(0)
"""


def namespace(source):
    names = {"__name__": "__main__"}
    exec(source, names)
    return names


def test_a_definition_brings_what_it_needs_from_other_modules():
    sources = {
        "train.py": dedent('''\
            import os, math
            from kit import tools
            LIMIT = 3  # a comment
            print("training")
            def hook(x):
                """A docstring."""
                return tools.clip(
                    math.floor(x),  # why
                    LIMIT,
                )
        '''),
        "src/kit/__init__.py": "",
        "src/kit/tools.py": "from .limits import LIMIT\ndef other(): pass\n"
        "def clip(x, top): return max(min(x, top), LIMIT)\n",
        "src/kit/limits.py": "LIMIT = -1\n",
    }
    source = lift(sources, "train.py", 7, "hook")
    assert source.startswith("import math\n")
    assert not any(word in source for word in ("#", "docstring", "other", "training", "kit"))
    assert [namespace(source)["hook"](x) for x in (9.5, 1.5, -7)] == [3, 1, -1]


def test_a_lambda_is_named_hook_and_takes_its_constants_along():
    source = "def main():\n    gain = 2\n    a(lambda g: g)\n    b(lambda g: g * gain)\n"
    assert lift({"t.py": source}, "t.py", 4, "<lambda>") == "gain = 2\nhook = lambda g: g * gain\n"


def test_cells_share_a_namespace():
    sources = {"t.ipynb#2": "%time 1\nK = 5", "t.ipynb#10": "def f(): return K", "t.ipynb#11": "def ("}
    assert namespace(lift(sources, "t.ipynb#10", 1, "f"))["f"]() == 5


@pytest.mark.parametrize(
    "source",
    [
        "def main(gain):\n    def f(g): return g * gain\n",
        "args = parser().parse_args()\ndef f(g): return g * args.gain\n",
        "for gain in (1, 2): pass\ndef f(g): return g * gain\n",
        "class A:\n    def f(self, g): return g * self.gain\n",
        "def other(): pass\n",
    ],
)
def test_what_cannot_stand_alone_is_not_lifted(source):
    assert lift({"t.py": source}, "t.py", 2, "f") is None


def test_linking_keeps_the_meaning_of_every_name():
    sources = {
        "run.py": dedent("""\
            import config, pkg.a
            from pkg import *
            from pkg.b import size as other
            def size(): return "run"
            def f():
                rate = config.rate
                from pkg import b
                return rate, b.size()
            config.rate = 5
            result = f(), size(), other(), pkg.a.size(), shared, max(1, 2)
        """),
        "config.py": "rate = 1\nif __name__ == '__main__':\n    raise SystemExit\n",
        "pkg/__init__.py": "from .a import shared\n",
        "pkg/a.py": "import json\nshared = json.dumps(1)\ndef size(): return 'a'\n",
        "pkg/b.py": "json = 'b'\ndef max(): pass\ndef size(): return json\n",
    }
    assert namespace(link(sources, ["run.py"]).module.code)["result"] == ((5, "b"), "run", "b", "a", "1", 2)


def test_pruning_keeps_the_line_at_fault_and_little_else():
    source, fault = FUNCTION, "grad_weight = x.t() @ grad"
    needed = ("grad_weight,", "save_for_backward(x", "saved_tensors", "@staticmethod")
    while True:
        versions = list(smaller_definitions(source, [fault + "  # wrong"]))
        assert all(fault in version and len(version) < len(source) for version in versions)
        assert versions == sorted(versions, key=len)
        working = [version for version in versions if all(part in version for part in needed)]
        if not working:
            break
        source = working[0]
    assert "norm" not in source
    assert "return None, grad_weight, None" in source
    assert "forward(ctx, x, weight)" in (shorter := without_parameter(source, 2))
    assert shorter.endswith("return None, grad_weight\n")


def test_a_parameter_in_use_stays():
    assert without_parameter(FUNCTION, 2) is None
    assert without_parameter(FUNCTION, 7) is None


def test_a_returned_gradient_can_be_changed():
    assert "return (grad * norm).t(), grad_weight," in with_returned_gradient(FUNCTION, 0, "({}).t()")
    assert with_returned_gradient(FUNCTION, 3, "({}).t()") is None
