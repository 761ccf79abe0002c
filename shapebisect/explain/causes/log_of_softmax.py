import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.nans import birth
from shapebisect.explain.spots import Spot
from shapebisect.explain.variants import passing
from shapebisect.model.edit import Edit
from shapebisect.model.graph import Op
from shapebisect.model.report import Blame
from shapebisect.render.expressions import spell

_STABLE = {"softmax": "log_softmax", "sigmoid": "logsigmoid"}


@cause("log-of-softmax")
def log_of_softmax(case: Case) -> Iterator[Diagnosis]:
    """`softmax` or `sigmoid` rounds a probability to 0, and its `log` is infinite.

    Example:
        logits = torch.tensor([[0.0, 200.0]], requires_grad=True)
        chances = F.softmax(logits, dim=1)
        loss = -(torch.tensor([0.0, 1.0]) * torch.log(chances)).sum()
        loss.backward()

    Silent on:
        shares = torch.tensor([-1.0, 2.0], requires_grad=True)
        torch.log(shares).sum().backward()
    """
    graph = case.graph
    if case.failure.kind != "nan":
        return
    for log in (op for op in (case.trace.origin, case.fault) if op and graph.short_title(op) == "log"):
        squash = graph.makers.get(log.inputs[0])
        name = graph.short_title(squash).lower() if squash else ""
        if squash is None or name not in _STABLE:
            continue
        says = f"`{name}` has rounded a probability to 0, whose `log` is -inf. `{_STABLE[name]}` stays finite"
        blame = Blame("user", f"the log of a {name} underflows")
        also = (Mention(squash.place, f"the `{name}` that rounds to 0"),)
        edit = _in_one_step(case, log, squash, name)
        yield Diagnosis(
            log.place, says, blame, also=also, edit=edit, passing=passing(case), findings=birth(case)
        )
        return


def _in_one_step(case: Case, log: Op, squash: Op, name: str) -> Edit | None:
    """The logits must still be at hand, under the same name, where the log is taken."""
    outer, inner = case.code.call(log.place), case.code.call(squash.place)
    if outer is None or inner is None or squash.stack[1:] != log.stack[1:] or log.by_library:
        return None
    function = inner.part(inner.node.func)
    if squash.form == "method" and isinstance(function.node, ast.Attribute):
        logits = inner.part(function.node.value)
    elif inner.node.args:
        logits = inner.part(inner.node.args[0])
    else:
        return None
    if inner.statement.node is not outer.statement.node and _is_reassigned(logits, outer):
        return None
    if name == "sigmoid":
        stable = f"torch.nn.functional.logsigmoid({logits.text})"
    elif squash.role == "layer":
        build = case.graph.build_of(squash)
        stable = f"{logits.atom}.log_softmax({spell(build.keyword('dim', -1)) if build else -1})"
    else:
        stable = function.text.removesuffix(name) + _STABLE[name] + inner.text[len(function.text) :]
    return outer.become(stable, "the same numbers, computed without underflow")


def _is_reassigned(logits: Spot[ast.expr], log: Spot[ast.Call]) -> bool:
    names = {it.node.id for it in logits.find(ast.Name)}
    between = [
        it
        for it in log.scope.find(ast.Name)
        if logits.statement.node.lineno <= it.node.lineno < log.node.lineno
    ]
    return any(isinstance(it.node.ctx, ast.Store) and it.node.id in names for it in between)
