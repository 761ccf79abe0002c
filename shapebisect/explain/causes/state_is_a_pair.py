import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.model.report import Blame

_KEEP_THE_SHAPE = ("detach", "to", "cuda", "cpu", "clone", "data")


@cause("state-is-a-pair")
def state_is_a_pair(case: Case) -> Iterator[Diagnosis]:
    """The state of an LSTM is detached or moved as one tensor, and is a pair of them.

    Example:
        memory, state = nn.LSTM(3, 5), None
        out, state = memory(torch.randn(4, 2, 3), state)
        state = state.detach()

    Silent on:
        out = nn.LSTM(3, 5)(torch.randn(4, 2, 3))
        out = out.detach()
    """
    statement = case.code.statement(case.raised_at)
    if statement is None or case.symptoms.object_without_attribute != "tuple":
        return
    held = case.names_at()
    calls = [op for op in case.graph.ops if op.role == "layer" and case.graph.short_title(op) == "LSTM"]
    states = [op.outputs[1:] for op in calls]
    for method in (it for it in statement.find(ast.Attribute) if it.node.attr in _KEEP_THE_SHAPE):
        name = method.part(method.node.value).text
        pair = held.get(name)
        if isinstance(pair, tuple) and tuple(getattr(it, "id", None) for it in pair) in states:
            whole = next((it for it in method.around(ast.Call) if it.node.func is method.node), method)
            text = f"tuple(part{whole.text.removeprefix(name)} for part in {name})"
            yield Diagnosis(
                statement.place,
                f"`{name}` is the pair of an LSTM's hidden state and its cell state",
                Blame("user", "a tuple has no such method"),
                edit=whole.become(text, "it is done to both"),
            )
            return
