import random
import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shapebisect.facts.slices import sliced
from shapebisect.failures import kind_of
from shapebisect.model.outcome import Outcome
from shapebisect.reduce.graph import passes_for
from shapebisect.reduce.graph.oracle import GraphOracle
from shapebisect.reduce.problem import Problem
from shapebisect.reduce.trials import Trials
from shapebisect.render.script import render
from tests.graph.programs import NAMES, QUICK, START, programs
from tests.lab import PRELUDE, code_of

ENDING = "result = torch.stack([a, b, c])\nresult.view(1000)\n"
FAULTS = {
    "{}.view(7, -1)": "view",
    "torch.linalg.cholesky(-({0} @ {0}.t()))": "cholesky",
    "{}[torch.tensor([0, 11])]": "[",
    "nn.Conv1d(5, 2, 1)({})": "Conv1d",
    "({0} * torch.ones(3, requires_grad=True)).exp().add_(1).sum().backward()": "add_",
}


def whole(capture):
    """Every op that was recorded, as one graph."""
    trace = capture.trace
    return sliced(trace.graph, set(trace.graph.by_id), trace.raiser)


@QUICK
@given(programs)
def test_a_recorded_program_renders_to_one_that_computes_the_same(lab, lines):
    source = START + "\n".join(lines) + "\n"
    graph = whole(lab.record(source + ENDING))
    script = render(graph)
    result = script.names[graph.by_id[graph.raiser].inputs[0]]
    rendered = "\n".join(script.program.source.splitlines()[:-1])
    show = "\nraise ValueError({}.tolist())"
    expected = lab.run(PRELUDE + source + ENDING.splitlines()[0] + show.format("result"))
    actual = lab.run(rendered + show.format(result))
    assert (actual.error, actual.message) == ("ValueError", expected.message), rendered


@settings(QUICK, max_examples=10)
@given(programs, st.sampled_from(sorted(FAULTS)), st.sampled_from(NAMES))
def test_a_planted_fault_reduces_to_its_op(lab, lines, fault, name):
    report = lab.reduce(START + "\n".join([*lines, fault.format(name)]))
    code = code_of(report.repro)
    assert report.status == "reduced"
    assert FAULTS[fault] in "\n".join(code) and len(code) <= 5
    assert all(int(number) <= 4 for number in re.findall(r"(?<![\w.])\d+", "\n".join(code)))


class Whim(GraphOracle):
    """Says at random whether a graph fails, and runs nothing."""

    def __init__(self, seed, share):
        self.seed, self.share = seed, share

    def fails(self, case, outcome):
        return random.Random(f"{self.seed}{self.program(case).source}").random() < self.share

    def run(self, programs, timeout):
        for program in programs:
            compile(program.source, "repro.py", "exec")
        return [Outcome("raised")] * len(programs)


def reduced_on_a_whim(capture, seed, share, jobs):
    oracle, start = Whim(seed, share), whole(capture).pruned()
    adopted = [start]
    problem = Problem(start, oracle, Trials(oracle, jobs=jobs), adopted.append)
    problem.run(passes_for(kind_of(capture)))
    return [oracle.size(graph) for graph in adopted], oracle.program(problem.best)


@settings(QUICK, max_examples=8)
@given(programs, st.integers(), st.sampled_from([0, 0.05, 0.5, 1]))
def test_the_reducer_ends_under_any_oracle_and_adopts_only_what_is_smaller(lab, lines, seed, share):
    capture = lab.record(START + "\n".join(lines) + "\n" + ENDING)
    sizes, result = reduced_on_a_whim(capture, seed, share, jobs=1)
    assert all(later < earlier for earlier, later in pairwise(sizes))
    assert (len(sizes) == 1) if share == 0 else (len(sizes) > 1 or share < 1)
    assert reduced_on_a_whim(capture, seed, share, jobs=3)[1] == result


@pytest.mark.parametrize("ops", [30, 3000])
def test_candidates_do_not_grow_with_the_ops_before_the_fault(lab, ops):
    report = lab.reduce(f"""
        x = torch.ones(5, 6, requires_grad=True)
        for _ in range({ops}):
            x = x.sin()
        x.sigmoid().mul_(2).sum().backward()
    """)
    assert report.stats.candidates <= 25
    assert report.stats.ops_left == 3
