import ast
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.spots import Spot
from shapebisect.explain.variants import passing
from shapebisect.model.argument import Seq
from shapebisect.model.edit import Edit
from shapebisect.model.failure import Place
from shapebisect.model.graph import Graph, Op
from shapebisect.model.report import Blame
from shapebisect.render.expressions import spell

_BLAME = Blame("user", "your code cuts the loss off from the weights")
_GRAD_OFF = ("no_grad", "inference_mode")


@cause("graph-cut")
def graph_cut(case: Case) -> Iterator[Diagnosis]:
    """The loss has no graph, because an op on the way to it has no gradient, or runs with grad off.

    Example:
        scores = nn.Linear(4, 3)(torch.randn(6, 4))
        guess = scores.detach().softmax(1)
        F.mse_loss(guess, torch.ones(6, 3)).backward()

    Silent on:
        head = nn.Linear(4, 3).requires_grad_(False)
        head(torch.randn(6, 4)).sum().backward()
    """
    if case.raiser is None or case.raiser.role != "backward" or not case.symptoms.has_no_graph:
        return
    found = [it for op in _ends(case.graph, case.raiser) for it in _cut_at(case, op)]
    variant = passing(case, "graph", "region") if found else None
    yield from (replace(it, passing=variant) for it in found)


def _ends(graph: Graph, backward: Op) -> Iterator[Op]:
    """The ops at which a way back from the loss ends. A first operand comes first: it is the prediction."""
    seen, todo = set(), list(backward.inputs[:1])
    while todo:
        op = graph.makers.get(todo.pop())
        if op is None or op.id in seen or op.role == "build" or op.name.startswith("requires_grad"):
            continue
        seen.add(op.id)
        if op.role == "source" or any(it.requires_grad for it in graph.reads(op)):
            yield op
        else:
            todo += reversed(op.inputs)


def _cut_at(case: Case, op: Op) -> Iterator[Diagnosis]:
    ends = "so the graph to the weights ends here"
    if not any(it.requires_grad for it in case.graph.reads(op)):
        yield from _made_anew(case, op)
    elif any(name in spell(region) for region in op.regions for name in _GRAD_OFF):
        runs = Mention(op.place, f"{case.called(op)} runs with grad off, {ends}")
        for place, edit in _grad_switches(case, op):
            yield Diagnosis(place, f"turns grad off for {case.called(op)}", _BLAME, also=(runs,), edit=edit)
        yield Diagnosis(*runs, _BLAME)
    else:
        yield Diagnosis(op.place, f"{case.called(op)} has no gradient, {ends}", _BLAME, edit=_uncut(case, op))


def _made_anew(case: Case, op: Op) -> Iterator[Diagnosis]:
    """A tensor built from numbers, where the source shows that those were taken out of tensors."""
    call = case.code.call(op.place)
    if call is None or not call.node.args:
        return
    calls = call.scope.find(ast.Call)
    names = {it.node.id for it in call.find(ast.Name)} - {"torch"}
    for taken in (it for it in calls if it.callee in ("item", "numpy", "tolist")):
        statement = taken.statement
        feeds = any(it.node.id in names for it in statement.find(ast.Name))
        if feeds and taken.node.lineno <= call.node.lineno and not statement.text.startswith("print"):
            says = f"{case.called(op)} makes a new tensor, which has no graph"
            takes = Mention(taken.place, f"`{taken.callee}()` takes the numbers out of the graph")
            yield Diagnosis(op.place, says, _BLAME, also=(takes,), edit=_not_rebuilt(call, taken))
            return


def _not_rebuilt(call: Spot[ast.Call], taken: Spot[ast.Call]) -> Edit | None:
    if taken.node is call.node.args[0] and isinstance(taken.node.func, ast.Attribute):
        return call.become(call.part(taken.node.func.value).atom, "the loss keeps its graph")
    return None


def _uncut(case: Case, op: Op) -> Edit | None:
    spot, meaning = case.code.expression(op.place), "gradients flow through it"
    if spot is None or op.by_library:
        return None
    node = spot.node.func if isinstance(spot.node, ast.Call) and op.name == "detach" else spot.node
    if isinstance(node, ast.Attribute) and node.attr in ("detach", "data"):
        return spot.become(spot.part(node.value).atom, meaning)
    if op.role == "source" and isinstance(node, ast.Call) and node.args:
        given = spot.part(node.args[0])
        is_list = isinstance(op.args[0], Seq)
        return spot.become(f"torch.stack({given.text})" if is_list else given.atom, meaning)
    return None


def _grad_switches(case: Case, op: Op) -> Iterator[tuple[Place, Edit | None]]:
    """The `with` or the decorator around the op or its callers; failing that, a global switch."""
    meaning, found = "backward can reach the weights", False
    for statement in filter(None, map(case.code.statement, op.stack)):
        heads = [item.context_expr for it in statement.around(ast.With) for item in it.node.items]
        heads += [mark for it in statement.around(ast.FunctionDef) for mark in it.node.decorator_list]
        for head in map(statement.part, heads):
            if head.text.removesuffix("()").endswith(_GRAD_OFF):
                found = True
                yield head.place, head.become("torch.enable_grad()", meaning)
    if not found:
        for call in case.code.calls("set_grad_enabled"):
            if call.node.args and (flag := call.part(call.node.args[0])).text != "True":
                yield call.place, flag.become("True", meaning) if flag.text == "False" else None
