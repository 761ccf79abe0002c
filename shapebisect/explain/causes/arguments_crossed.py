import ast
import itertools
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.spots import Spot
from shapebisect.facts.origins.bindings import positional_names
from shapebisect.model.report import Blame
from shapebisect.model.variables import Names


@cause("arguments-crossed")
def arguments_crossed(case: Case) -> Iterator[Diagnosis]:
    """A function of yours is given two values of different kinds, each where the other's name stands.

    Example:
        def embed(ids, vectors):
            if vectors is None:
                vectors = F.one_hot(ids, 6).float()
            return vectors @ torch.ones(6, 2)
        ids, vectors = torch.tensor([[1, 4, 2]]), None
        embed(vectors, ids)

    Silent on:
        def attend(x, mask, padding):
            return x @ torch.ones(6, 2)
        x, mask = torch.ones(3, 5), torch.ones(3)
        attend(x, None, mask)
    """
    if case.failure.kind != "exception" or case.in_backward:
        return
    # Two tensors may be crossed on purpose. Where they are not, a replay shows it.
    for depth, (inside, outside) in enumerate(itertools.pairwise(case.trace.variables.stack), 1):
        statement, call = case.code.statement(inside), case.code.call(outside)
        if statement is None or call is None or not isinstance(statement.scope.node, ast.FunctionDef):
            continue
        yield from _crossed(case, call, positional_names(statement.scope.node), case.names_at(depth))


def _crossed(case: Case, call: Spot[ast.Call], parameters: list[str], held: Names) -> Iterator[Diagnosis]:
    if any(isinstance(it, ast.Starred) for it in call.node.args):
        return
    given = dict(zip(parameters, map(call.part, call.node.args), strict=False))
    for parameter, stray in given.items():
        usurper = given.get(stray.text)
        if usurper is None or stray.text not in held or usurper.text not in held:
            continue
        kinds = [type(held[it.text]).__name__ for it in (stray, usurper)]
        if kinds[0] != kinds[1] and (usurper.text == parameter or case.symptoms.names_type(kinds[1])):
            says = f"`{stray.text}` is given as `{parameter}`, and `{usurper.text}` as `{stray.text}`"
            splices = [(stray.node, usurper.text), (usurper.node, stray.text)]
            edit = call.index.edit(call.index.key_of(call.node), splices, "the two arguments change places")
            yield Diagnosis(
                edit.place, says, Blame("user", "two arguments are in the wrong order"), edit=edit
            )
            return
