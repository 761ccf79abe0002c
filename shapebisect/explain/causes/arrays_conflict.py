import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.facts.origins.bindings import Bindings
from shapebisect.model.report import Blame
from shapebisect.model.variables import Sized


@cause("arrays-conflict", turn="conflict")
def arrays_conflict(case: Case) -> Iterator[Diagnosis]:
    """The sizes of two NumPy arrays do not fit. NumPy leaves no record, so only their last lines are named.

    Example:
        import numpy as np
        def positions(tokens):
            counted = np.tile(np.arange(1, tokens.shape[1]), [len(tokens), 1])
            return torch.tensor(counted * (tokens != 0))
        positions(np.ones((6, 11)))

    Silent on:
        import numpy as np
        table = np.ones((6, 11))
        torch.ones(3) + table.colums
    """
    statement = case.code.statement(case.raised_at)
    if case.operands or statement is None or not case.symptoms.is_about_sizes:
        return
    if case.raised_by_user or not (case.raised_in_users_code or case.traceback.last_package == "numpy"):
        return
    held = case.names_at()
    bindings, mentions = Bindings(case.code.index), []
    for name in dict.fromkeys(it.node.id for it in statement.find(ast.Name)):
        array = held.get(name)
        if isinstance(array, Sized) and "ndarray" in array.kind and case.symptoms.numbers & set(array.shape):
            above, _ = bindings.reaching(name, statement.scope.node, statement.node)
            sets = [statement.part(it.statement) for it in above if it.kind == "assign"]
            mentions += [
                Mention(it.place, f"makes `{name}`, an array of shape {array.shape}") for it in sets[:1]
            ]
    if mentions:
        blame = Blame("user", "NumPy rejects the sizes that your code gives it")
        yield Diagnosis(*mentions[0], blame, also=tuple(mentions[1:]))
