"""Finds the lightest `torch.compile` backend that still fails, since Inductor takes seconds a candidate."""

import libcst as cst

from shapebisect.facts.backends import BACKENDS
from shapebisect.reduce.source.problem import SourceProblem
from shapebisect.syntax.tree import Change, Node, dotted, find

_INDUCTOR_OPTIONS = ("backend", "mode", "options")


def lighten_backend(problem: SourceProblem) -> None:
    best = problem.best
    uses = [node for node in find(best.module, cst.Attribute) if dotted(node) == "torch.compile"]
    if not uses:
        return
    for backend in BACKENDS[:-1]:
        option = find(cst.parse_expression(f'f(backend="{backend}")'), cst.Arg)[0]
        changes: dict[Node, Change] = {}
        for use in uses:
            call = best.scopes.parent[use]
            if isinstance(call, cst.Call) and call.func is use:
                kept = [
                    argument for argument in call.args if dotted(argument.keyword) not in _INDUCTOR_OPTIONS
                ]
                changes[call] = call.with_changes(args=[*kept, option.deep_clone()])
            elif isinstance(call, cst.Decorator):
                changes[use] = cst.Call(use.deep_clone(), [option.deep_clone()])
        if problem.prefer(best.edited(changes)):
            return
