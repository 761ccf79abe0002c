import ast
from collections.abc import Iterator

from shapebisect.explain.autograd_edits import detached_at, detached_between_steps
from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.searched import searched
from shapebisect.explain.variants import passing, search
from shapebisect.facts import flow
from shapebisect.model.edit import Edit
from shapebisect.model.graph import Op
from shapebisect.model.report import Blame

_BLAME = Blame("user", "an earlier backward of yours had freed this part of the graph")


@cause("graph-used-twice")
def graph_used_twice(case: Case) -> Iterator[Diagnosis]:
    """A tensor goes into a second backward, after the first has freed its graph.

    Example:
        weight = torch.randn(3, requires_grad=True)
        memory = torch.zeros(3)
        for step in range(3):
            memory = torch.tanh(memory + weight)
            memory.square().sum().backward()

    Silent on:
        weight = torch.randn(3, requires_grad=True)
        for step in range(3):
            torch.tanh(torch.ones(3 + step) + weight).sum().backward()
    """
    if not case.symptoms.graph_freed or case.raised_by_user:
        return
    crossed = flow.crossing(case.graph, case.fault, case.raiser) if case.fault and case.raiser else None
    if crossed is None:
        yield from searched(case, _BLAME, search(case, "detach"))
        return
    lines = list(_lines(case, crossed))
    variant = passing(case, "detach")
    for line, edit in lines:
        yield Diagnosis(*line, _BLAME, edit=edit, passing=variant)


def _lines(case: Case, crossed: flow.Crossing) -> Iterator[tuple[Mention, Edit | None]]:
    graph, value, name = case.graph, crossed.value, case.name(crossed.value)
    maker, users = graph.makers[value.id], graph.users.get(value.id, [])
    for op in users:
        if op.name == "detach" and (edit := _result_kept(case, op)):
            says = f"`detach()` returns a new tensor, which is thrown away, so {name} keeps its graph"
            yield Mention(op.place, says), edit
    two_losses = case.raiser is not None and crossed.backward.place != case.raiser.place
    carried = maker.step != crossed.user.step and not two_losses
    if two_losses:  # mostly it is the first, as a GAN's critic, that should not reach back
        first_loss = graph.ancestors([crossed.backward])
        for op in (op for op in users if op.id in first_loss and op.role != "backward"):
            advice = f"Suggestion: detach {name} here, if this loss need not train what made it"
            edit = detached_at(case, op, value)
            says = f"the first use of {name}, through which its graph is freed. {advice}"
            yield Mention(edit.place if edit else op.place, says), edit
    if carried:
        yield from _list_never_emptied(case, crossed)
        made = f"{name} is made in step {maker.step:,} and used again in step {crossed.user.step:,}"
    else:
        made = f"{name} is made once, and goes into two backward passes"
    freed = f"the backward at {crossed.backward.place} has freed its graph"
    if crossed.user.role != "backward":
        edit = detached_between_steps(case, crossed.backward, value) if carried else None
        edit = edit or detached_at(case, crossed.user, value)
        yield Mention(crossed.user.place, f"{made}, without `detach()`; {freed}"), edit
    yield Mention(maker.place, f"{made}; {freed}"), None
    for caller in crossed.user.stack[1:2]:
        yield Mention(caller, f"passes {name} on"), None


def _list_never_emptied(case: Case, crossed: flow.Crossing) -> Iterator[tuple[Mention, Edit | None]]:
    """As when an episode's log-probabilities are gathered beside those of the episodes before."""
    joins, backward = case.code.call(crossed.user.place), case.code.statement(crossed.backward.place)
    if joins is None or backward is None or joins.callee not in ("stack", "cat") or not joins.node.args:
        return
    name = joins.part(joins.node.args[0]).text
    appends = [it for it in case.code.calls("append") if it.receiver and it.receiver.text == name]
    loop = next(backward.around(ast.For), None) or next(backward.around(ast.While), None)
    setters = case.code.assignments_to(name)
    if not appends or not setters or (loop is not None and setters[0].node in ast.walk(loop.node)):
        return
    edit = None
    if joins.scope == backward.scope:
        edit = backward.become_lines([backward.text, f"{name}.clear()"], "each step has its own tensors")
    says = (
        f"`{name}` is made once and never emptied, so it still holds tensors whose graph a backward has freed"
    )
    yield Mention(setters[0].place, says), edit


def _result_kept(case: Case, detach: Op) -> Edit | None:
    """For `state.detach()` as a statement of its own."""
    call = case.code.call(detach.place)
    if call is None or not isinstance(call.node.func, ast.Attribute):
        return None
    if not isinstance(call.statement.node, ast.Expr) or call.statement.node.value is not call.node:
        return None
    name = call.part(call.node.func.value).text
    return call.become(f"{name} = {call.text}", f"`{name}` is cut from the graph of the step before")
