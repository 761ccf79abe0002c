import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.spots import Spot
from shapebisect.explain.variants import passing
from shapebisect.facts import definitions
from shapebisect.model.argument import Definition, Ref, refs
from shapebisect.model.edit import Edit
from shapebisect.model.graph import Op
from shapebisect.model.report import Blame

_BLAME = Blame("user", "the backward that you wrote does not fit its forward")


@cause("wrong-gradient")
def wrong_gradient(case: Case) -> Iterator[Diagnosis]:
    """The backward of a custom `Function` returns a wrong gradient, or the wrong number of them.

    Example:
        class Project(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, weight):
                ctx.save_for_backward(x)
                return x @ weight
            @staticmethod
            def backward(ctx, grad):
                for_weight = grad.t() @ ctx.saved_tensors[0]
                return None, for_weight
        Project.apply(torch.randn(5, 3), torch.ones(3, 2, requires_grad=True)).sum().backward()

    Silent on:
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x * 2
        Double.apply(torch.ones(3)) + torch.ones(4)
    """
    fault, graph = case.fault, case.trace.graph
    if fault is None or case.trace.in_backward:
        return
    if case.failure.error == "GradcheckError" and fault.body is not None:
        inside = [op for op in graph.ops if op.scope == fault.body.scope]
    elif case.in_backward and (case.symptoms.gradient_index is not None or case.symptoms.gradient_counts):
        inside = [fault]
    else:
        return
    for op in (op for op in inside if op.role == "function"):
        for function in [node for node in op.nodes if isinstance(node, Definition)][:1]:
            yield from _diagnose(case, op, function)


def _diagnose(case: Case, op: Op, function: Definition) -> Iterator[Diagnosis]:
    at = _argument_at_fault(case, op)
    source = case.capture.sources.get(function.file, "")
    found = definitions.gradient_statements(source, function.name, at or 0)
    spots = [case.code.statement(case.code.index.place(function.file, it.lineno)) for it in found]
    statements = [it for it in spots if it is not None]
    if not statements:
        return
    computes, returns = statements[0], statements[-1]
    edit, blame = None, _BLAME
    if counts := case.symptoms.gradient_counts:
        computes = returns
        says = f"backward returns {counts[1]}, and must return {counts[0]}: one for each argument of forward"
        if counts[1] < counts[0]:
            padded = returns.text.rstrip(",") + ", None" * (counts[0] - counts[1])
            edit = returns.become(padded, "the other arguments get no gradient")
    elif at is None:
        says = f"`{function.name}.backward` returns its gradients here"
    elif shapes := case.symptoms.gradient_shapes:
        got, wanted = shapes
        says = f"{_gradient_of(case, op, at)} has shape {list(got)}, and must have {list(wanted)}"
        if len(got) > 1 and (*got[:-2], got[-1], got[-2]) == wanted:
            says += ": it is transposed"
            edit = _followed_by(computes, at, "mT")
        elif len(got) > len(wanted) or 1 in wanted:
            edit = (
                _followed_by(computes, at, f"sum({tuple(range(len(got) - len(wanted)))})")
                if got[-len(wanted) :] == wanted
                else None
            )
    else:
        wrong = "is not valid" if case.in_backward else "differs from the numerical one"
        says = f"{_gradient_of(case, op, at)} {wrong}"
    if not case.in_backward and any(it.requires_grad and it.dtype not in _EXACT for it in case.operands):
        blame = Blame("unclear", "gradcheck needs float64, and may fail on a right gradient without it")
    variant = passing(case, "gradient", "grad")
    yield Diagnosis(
        computes.place, says, blame, also=(Mention(returns.place, "returns it"),), edit=edit, passing=variant
    )


_EXACT = ("float64", "complex128")


def _argument_at_fault(case: Case, op: Op) -> int | None:
    index, checked = case.symptoms.gradient_index, case.symptoms.gradchecked_input
    if index is not None:
        return definitions.argument_index(op, index)
    if checked is None or case.fault is None or case.fault.body is None:
        return None
    params = [it for it in case.fault.body.params if isinstance(it, Ref)]
    learning = [it for it in params if case.trace.graph.values[it.id].requires_grad]
    return next((op.args.index(it) for it in learning[checked : checked + 1] if it in op.args), None)


def _gradient_of(case: Case, op: Op, at: int) -> str:
    names = [it.label for it in case.trace.graph.tensors(refs(*op.args[at : at + 1])) if it.label]
    return f"the gradient of argument {at + 1}" + "".join(f" (`{name}`)" for name in names[:1])


def _followed_by(statement: Spot[ast.stmt], at: int, method: str) -> Edit | None:
    value = getattr(statement.node, "value", None)
    if isinstance(statement.node, ast.Return) and isinstance(value, ast.Tuple):
        value = value.elts[at] if at < len(value.elts) else None
    if not isinstance(value, ast.expr):
        return None
    gradient = statement.part(value)
    return gradient.become(f"{gradient.atom}.{method}", "the gradient has the shape of its input")
