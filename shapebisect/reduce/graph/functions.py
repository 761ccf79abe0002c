"""Passes on calls that wrap a function: `torch.compile`, checkpointing and the transforms."""

from collections.abc import Iterator
from dataclasses import replace

from shapebisect.facts.backends import BACKENDS, backend_of, is_compiled, with_backend
from shapebisect.model.argument import Body, Ref, Symbol
from shapebisect.model.editing import unwrapped
from shapebisect.model.graph import Graph
from shapebisect.reduce.problem import Problem
from shapebisect.reduce.trials import Trials
from shapebisect.render.script import render


def passes_in_eager(graph: Graph, trials: Trials) -> bool:
    """Whether the graph runs to its end with each compiled function called as it is."""
    plain = graph.with_ops(
        replace(op, callee=Symbol("(lambda fn: fn)", ""), kwargs=()) if backend_of(graph, op) else op
        for op in graph.ops
    )
    return not is_compiled(graph) or trials.run(render(plain).program).status == "passed"


def lighten_backend(problem: Problem[Graph]) -> None:
    """Use the lightest backend that still fails: it is quicker, and it tells where the bug is."""
    for op in problem.best.ops:
        if backend_of(problem.best, op):
            problem.first(with_backend(problem.best, op, backend) for backend in BACKENDS)


def unwrap_calls(problem: Problem[Graph]) -> None:
    def edits(graph: Graph, number: int) -> Iterator[Graph]:
        opened = unwrapped(graph, graph.by_id[number]) if number in graph.by_id else None
        if opened is not None and opened.raiser in opened.by_id and opened.fault in opened.by_id:
            yield opened.pruned()

    problem.sweep([op.id for op in problem.best.ops if op.role == "wrapped"], edits)


def drop_parameters(problem: Problem[Graph]) -> None:
    """Remove the parameters that a wrapped function no longer uses, from it and from its calls."""
    for number in [op.id for op in problem.best.ops if op.body]:
        graph = problem.best
        holder = graph.by_id.get(number)
        if holder is None or holder.body is None:
            continue
        body = holder.body
        used = [
            index for index, it in enumerate(body.params) if not isinstance(it, Ref) or it.id in graph.users
        ]
        calls = [op for op in graph.ops if op is holder or graph.build_of(op) is holder]
        for op in calls:
            head = int(op is holder)
            args = (
                op.args
                if op.role == "build"
                else (*op.args[:head], *(it for at, it in enumerate(op.args[head:]) if at in used))
            )
            smaller = replace(body, params=tuple(body.params[index] for index in used))
            graph = graph.with_op(
                replace(op, args=tuple(smaller if isinstance(it, Body) else it for it in args))
            )
        problem.consider(graph.pruned())
