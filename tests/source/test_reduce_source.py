import random
from textwrap import dedent

import pytest

from shapebisect.explain.variants.source import source_variants
from shapebisect.failures import kind_of
from shapebisect.model.failure import Failure, Place
from shapebisect.model.outcome import Outcome, Program
from shapebisect.reduce.source.driver import reduce_source
from shapebisect.reduce.source.project import NoStart, SourceProject
from shapebisect.reduce.trials import Budget, OutOfTime, Trials
from shapebisect.target.run.scratch import can_confine

landlock = pytest.mark.skipif(not can_confine(), reason="needs Landlock")

HUBER = """
    import torch
    from model import Net

    def main():
        net = Net(12)
        for step in range(30):
            x = torch.randn(16, 12)
            goal = x.sum(1) if step < 20 else x.double().sum(1)
            loss = torch.nn.functional.huber_loss(net(x), goal, delta=2.0)
            loss.backward()

    if __name__ == "__main__":
        main()
"""
MODEL = """
    from torch import nn

    class Net(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.body = nn.Sequential(nn.Linear(width, 64), nn.Tanh(), nn.Linear(64, 1))

        def forward(self, x):
            return self.body(x).squeeze(1)
"""


@pytest.fixture
def runner(lab_runner):
    return lab_runner


@pytest.fixture
def reduce(runner, tmp_path):
    def reduce(script, error, message, *, line=None, kind="exception", argv=(), jobs=1, **modules):
        sources = {f"{name}.py": dedent(text).lstrip() for name, text in {"train": script, **modules}.items()}
        failure = Failure(kind, "python", error, message, stack=(Place("train.py", line),) if line else ())
        reduce.trials, reduce.published = Trials(runner, jobs=jobs), []
        project = SourceProject("train.py", sources, argv, tmp_path)
        return reduce_source(project, kind_of(failure), reduce.trials, reduce.published.append)

    return reduce


def code(result):
    return [row.split("  # ")[0] for row in result.program.source.splitlines() if row]


def passing(runner, program):
    return next(
        one for one in source_variants(program) if runner.run([one.program], 60)[0].status == "passed"
    )


def test_a_project_becomes_the_few_lines_that_matter(reduce, runner):
    result = reduce(HUBER, "RuntimeError", "Found dtype Double but expected Float", line=10, model=MODEL)
    assert code(result) == [
        "import torch",
        "out = torch.ones(1, requires_grad=True)",
        "goal = torch.ones(1, dtype=torch.float64)",
        "loss = torch.nn.functional.huber_loss(out, goal)",
        "loss.backward()",
    ]
    assert [str(place) for place in result.places.values()] == [
        "model.py:9",
        "train.py:8",
        "train.py:9",
        "train.py:10",
    ]
    assert result.standalone and result.program.confined and not result.holds_user_data
    assert reduce.trials.count < 60
    assert reduce.published[-1] == result
    assert passing(runner, result.program).condition == "when goal is float32, not float64"
    assert (
        reduce(HUBER, "RuntimeError", "Found dtype Double but expected Float", jobs=2, model=MODEL) == result
    )


def test_state_that_no_graph_holds_survives(reduce, runner):
    script = """
        import torch
        from torch import nn
        from torch.utils.checkpoint import checkpoint

        class Cache(nn.Module):
            def __init__(self):
                super().__init__()
                self.mix = nn.Linear(8, 8)
                self.past = None

            def forward(self, x):
                keys = x if self.past is None else torch.cat([self.past, x])
                self.past = keys.detach()
                return self.mix(keys).relu().mean(0)

        layer = Cache()
        for batch in torch.randn(40, 8).split(10):
            checkpoint(layer, batch, use_reentrant=False).pow(2).sum().backward()
    """
    result = reduce(script, "CheckpointError", runner.run([Program(dedent(script))], 60)[0].message)
    source = result.program.source
    assert "class" not in source and "for " not in source and "torch.cat([past, x])" in source
    assert "without checkpoint" in passing(runner, result.program).condition


def test_a_missing_key_is_shown_beside_the_nearest(reduce):
    script = """
        import sys
        scores = {f"{split}_acc": 0.5 for split in ("train", "valid", "test")}
        print(scores[sys.argv[1]])
    """
    result = reduce(script, "KeyError", "'val_acc'", argv=("val_acc",))
    assert "{'valid_acc': 0.5}" in result.program.source
    assert "'val_acc'" in result.program.source and "sys" not in result.program.source


@pytest.mark.parametrize(
    ("check", "error", "message"),
    [
        ("assert x.shape[1] % heads == 0", "AssertionError", ""),
        ("if x.shape[1] % heads != 0: raise ValueError('uneven')", "ValueError", "uneven"),
    ],
)
def test_a_check_of_the_users_stays_as_they_wrote_it(reduce, check, error, message):
    script = f"""
        import torch
        def split(x, heads):
            {check}
            return x.chunk(heads, 1)
        for heads in (2, 5, 4):
            split(torch.randn(6, 50).relu(), heads)
    """
    result = reduce(script, error, message, line=3)
    assert "x.shape[1] % heads" in result.program.source
    assert "def " not in result.program.source and "50" not in result.program.source


def test_a_check_of_a_number_is_not_made_to_fail_by_making_the_number_up(reduce):
    script = """
        import torch
        loss = (torch.arange(4.0) - 1).square().mean()
        assert loss.item() < 0.35
    """
    result = reduce(script, "AssertionError", "")
    assert "(torch.arange(4.0) - 1).square().mean()" in result.program.source
    assert result.kept_whole


def test_a_region_whose_removal_cures_the_program_stays(reduce):
    """Outside the region, a made-up tensor would be refused in the same words."""
    script = """
        import torch
        weight = torch.ones(3, requires_grad=True)
        with torch.no_grad():
            (weight * 2).sum().backward()
    """
    message = "element 0 of tensors does not require grad and does not have a grad_fn"
    source = reduce(script, "RuntimeError", message).program.source
    assert "no_grad" in source and "requires_grad=True" in source


@pytest.mark.corpus
def test_a_scalar_of_a_subclass_stays_a_scalar(reduce, runner):
    script = """
        import torch
        class Tagged(torch.Tensor):
            pass
        loss = torch.rand(4, 3).as_subclass(Tagged).mean()
        f"{loss:.2f}"
    """
    source = reduce(
        script, "TypeError", "unsupported format string passed to Tagged.__format__"
    ).program.source
    plain = Program(source.replace(".as_subclass(Tagged)", ""))
    assert runner.run([plain], 60)[0].status == "passed"


def test_a_comparison_is_not_made_to_fail_by_cutting_one_side(reduce):
    script = """
        import torch
        unused = torch.ones(3)
        x = torch.arange(4.0)
        assert torch.allclose(x.var(), (x - x.mean()).pow(2).mean())
    """
    assert code(reduce(script, "AssertionError", ""))[1:] == [row.strip() for row in script.splitlines()[3:5]]


def test_the_same_error_from_another_statement_does_not_count(reduce):
    script = """
        table = {}
        table.update(a=1)
        first = table["a"]
        del table["a"]
        second = table["a"] + first
    """
    assert max(place.line for place in reduce(script, "KeyError", "'a'", line=5).places.values()) == 5
    assert reduce(script, "KeyError", "'a'", line=3) == NoStart(ran_to_its_end=False)
    assert reduce(script, "KeyError", "'b'") == NoStart(ran_to_its_end=False)
    assert reduce("table = {}", "KeyError", "'b'") == NoStart(ran_to_its_end=True)


def test_a_crash_is_reduced(reduce):
    script = """
        import ctypes
        def peek(addresses):
            return [ctypes.string_at(address) for address in addresses[:0]] or ctypes.string_at(addresses[0])
        total = sum(range(10))
        peek([total - 45])
    """
    assert len(code(reduce(script, "SIGSEGV", "", kind="signal"))) <= 3


@landlock
def test_the_users_files_survive_and_needed_data_comes_along(reduce, runner, tmp_path):
    rows = "[" + "1, " * 1000 + "oops]"
    (tmp_path / "rows.json").write_text(rows)
    (tmp_path / "weights.bin").write_bytes(bytes(5 << 20))
    # Without the line that makes a copy, this deletes the original.
    script = f"""
        import io, json, os, shutil
        open("log.txt", "w").write("started")
        path = os.path.join({str(tmp_path)!r}, "rows.json")
        path = shutil.copy(path, "copy.json")
        buffer = io.StringIO()
        buffer.write(open(path).read())
        buffer.seek(os.remove(path) or 0)
        assert buffer.read(9999)[3001:] != "oops]"
    """
    tried, run = [], runner.run

    def spy(programs, timeout):
        outcomes = run(programs, timeout)
        tried.extend(outcomes)
        return outcomes

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "run", spy)
        result = reduce(script, "AssertionError", "")
    assert any(one.error == "PermissionError" and "rows.json" in one.message for one in tried)
    assert (tmp_path / "rows.json").read_text() == rows
    assert sorted(path.name for path in tmp_path.iterdir()) == ["rows.json", "weights.bin"]
    assert result.program.files == (("data/rows.json", rows.encode()),)
    assert result.standalone and result.holds_user_data
    assert not any(str(tmp_path) in best.program.source for best in reduce.published)


@landlock
def test_a_script_that_reads_and_writes_its_folder_is_reduced_without_the_writes(reduce, tmp_path):
    (tmp_path / "limits.txt").write_text("0")
    (tmp_path / "log.txt").write_text("earlier")
    script = """
        limit = int(open("limits.txt").read())
        log = open("log.txt", "w")
        log.write("started")
        print(10 // limit)
    """
    result = reduce(script, "ZeroDivisionError", "integer division or modulo by zero", line=4)
    assert result.standalone and len(code(result)) == 1
    assert (tmp_path / "log.txt").read_text() == "earlier"


def test_a_spent_budget_is_the_callers_to_handle(runner, tmp_path):
    project = SourceProject("t.py", {"t.py": "1 / 0"}, (), tmp_path)
    failure = Failure("exception", "python", "ZeroDivisionError", "division by zero")
    with pytest.raises(OutOfTime):
        reduce_source(project, kind_of(failure), Trials(runner, budget=Budget(0)), print)


EVERY_SYNTAX = """
    from __future__ import annotations
    import contextlib, dataclasses, os.path as paths
    from math import *
    @dataclasses.dataclass
    class Config:
        width: int = 8
        names: tuple = ("a" "b", f"{pi:.{2}f}", b"c")
    class Counter:
        total = 0
        def __init__(self, start, /, *rest, step=1, **options): self.at = start; self.step = step
        @property
        def next(self): return self.at + self.step
        @staticmethod
        def twice(x): return -x ** 2 if x else not x
    def numbers(n):
        nonzero = 0
        def bump():
            nonlocal nonzero
            nonzero += 1
        for i in range(n):
            if i == 0: continue
            elif (half := i // 2) > 3: break
            else: yield i, half
            bump()
        else:
            yield from ()
    counter = Counter(1, 2, step=3)
    first, *others = [*numbers(6)]
    table = {**{k: v for k, v in others}, 0: [Counter.twice(counter.next)][::-1], 1: {2, 3}}
    match table:
        case {0: [value], **rest} if value: size = (lambda a, b=2: a * b)(value)
        case _: size = 0
    with contextlib.suppress(KeyError), contextlib.nullcontext(1) as one:
        del table[0], table[one]
    try:
        while size < 0 < Config().width: size += 40
    except (TypeError, ValueError) as error:
        raise SystemExit from error
    finally:
        text = '''two
    lines'''
    print(paths.sep, text, sum(k for k in table), table[size - 999])
"""


def test_every_kind_of_statement_is_reduced(reduce):
    assert len(code(reduce(EVERY_SYNTAX, "KeyError", "-991"))) <= 2


class Fickle:
    """Runs a watched program for real, and judges any other that compiles by the toss of a coin."""

    def __init__(self, runner, seed):
        self.runner, self.coin, self.first = runner, random.Random(seed), True

    def run(self, programs, timeout):
        (program,) = programs
        if self.first or "_observer" in program.source:
            self.first = False
            return self.runner.run(programs, 1)
        lines = [number for number, row in enumerate(program.source.split("\n"), 1) if row.endswith("py:42")]
        fails = lines and self.coin.random() < 0.15
        return [Outcome("raised", "KeyError", "-991", tuple(lines[-1:])) if fails else Outcome("passed")]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.corpus) for seed in (1, 2))])
def test_it_ends_under_any_oracle(runner, tmp_path, seed):
    project = SourceProject("t.py", {"t.py": dedent(EVERY_SYNTAX).lstrip()}, (), tmp_path)
    drafts = []
    reduce_source(
        project,
        kind_of(Failure("exception", "python", "KeyError", "-991")),
        Trials(Fickle(runner, seed)),
        drafts.append,
    )
    assert len(drafts[-1].program.source) < len(drafts[0].program.source)


@pytest.mark.parametrize(
    ("body", "condition"),
    [
        ("y = x.exp()\ny += 1\ny.sum().backward()", "when y is not changed in place"),
        ("y = x.exp()\ny.mul_(2)\ny.sum().backward()", "with mul in place of mul_"),
        ("x.t().view(4)", "when x.t() is contiguous"),
        ("z = torch.zeros(3)\ntorch.cat([x[0]]) + z", "when z is torch.zeros(2)"),
        ("i = torch.full((1,), 5)\nx[i]", "when i holds 0, not 5"),
        (
            "h = x[0]\nfor _ in range(2):\n    h = h.exp() * x[0]\n    h.sum().backward()",
            "when h is detached after each step",
        ),
    ],
)
def test_the_first_variant_that_passes_names_the_cause(runner, body, condition):
    program = Program(f"import torch\nx = torch.zeros(2, 2, requires_grad=True)\n{body}\n")
    assert runner.run([program], 60)[0].status == "raised"
    assert passing(runner, program).condition == condition


def test_a_package_imported_for_its_effect_stays(reduce):
    result = reduce(
        "import json\nimport packaging\nsize = 0\n1 / size\n", "ZeroDivisionError", "division by zero"
    )
    assert code(result)[0] == "import packaging"
    assert "json" not in result.program.source


def test_a_large_project_is_reduced_without_reading_what_nothing_names(reduce):
    idle = "".join(f"def idle{n}(x):\n    return idle{n + 1}(x) + {n}\n" for n in range(15_000))
    result = reduce(
        "from big import used\nused({})", "KeyError", "'a'", big=idle + "def used(d):\n    d['a']"
    )
    assert len(code(result)) <= 2 and reduce.trials.count < 20
    assert reduce("x = 1\n" * 20_001, "KeyError", "'a'") == NoStart(too_many_lines=20_000)


def test_a_variable_that_is_assigned_again_and_again_is_cut_in_one_step(reduce):
    script = "import torch\nx = torch.ones(4)\n" + "x = x.sin()\n" * 200 + "x.view(3)"
    reduce(script, "RuntimeError", "shape '[3]' is invalid for input of size 4")
    assert code(reduce.published[1])[-2:] == ["x = torch.zeros(4)", "x.view(3)"]
    assert "sin" not in reduce.published[1].program.source


def test_a_comparison_shrinks_while_the_setting_that_cures_it_still_does(reduce, runner):
    script = """
        import torch

        table = torch.randn(30, 12)
        hidden = torch.tanh(table * 3)
        spread = hidden.var(0, unbiased=True)
        torch.testing.assert_close(spread, (hidden - hidden.mean(0)).square().mean(0))
    """
    result = reduce(script, "AssertionError", "Tensor-likes are not close!", kind="mismatch")
    passing, place = result.control
    assert (passing.condition, place.line) == ("with `unbiased=False`", 5)
    assert "tanh" not in result.program.source and "12" not in result.program.source
    assert runner.run([passing.program], 60)[0].status == "passed"


def test_an_attribute_that_a_copy_loses_keeps_the_copy(reduce):
    script = """
        import copy
        import torch
        weight = torch.nn.Parameter(torch.ones(2))
        weight.decay = 0.1
        tuned = copy.deepcopy(weight)
        print(tuned.decay)
    """
    result = reduce(script, "AttributeError", "'Parameter' object has no attribute 'decay'")
    assert {"weight.decay = 0.1", "tuned = copy.deepcopy(weight)"} <= set(code(result))


def test_a_module_that_only_holds_a_layer_becomes_the_layer(reduce):
    script = """
        import torch
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.block = torch.nn.TransformerEncoderLayer(2, 2, 2, batch_first=True)
        small = torch.ao.quantization.quantize_dynamic(Model())
        small.block(torch.ones(1, 1, 2))
    """
    result = reduce(script, "AttributeError", "'function' object has no attribute 'device'")
    assert "class " not in result.program.source and "quantize_dynamic(" in result.program.source


def test_keywords_that_touch_their_parentheses_are_kept_apart(reduce):
    script = """
        import torch
        def width(x):
            if(not(x.ndim == 1)):
                return(x.size(1))
        wanted = 3
        size = width(torch.ones(2, 5))
        assert(size == wanted)
    """
    assert "assert(size == wanted)" in code(reduce(script, "AssertionError", ""))
