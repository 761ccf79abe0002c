from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.upstream import entry_of
from shapebisect.explain.variants import search
from shapebisect.model.report import Blame


@cause("written-into-expanded")
def written_into_expanded(case: Case) -> Iterator[Diagnosis]:
    """A tensor is changed in place whose elements share their memory, as they do after `expand`.

    Example:
        state = torch.zeros(1, 4).expand(3, 4)
        rows = state.t()
        rows += torch.ones(4, 3)

    Silent on:
        state = torch.zeros(1, 4).expand(3, 4)
        state + torch.ones(4, 3)
    """
    if not case.symptoms.elements_share_memory:
        return
    graph = case.graph
    writers = [op for op in graph.ops if case.reduced is None or op.id in case.reduced.by_id]
    for writer in reversed([op for op in writers if op.writes or op is case.fault]):
        for written in graph.tensors(writer.writes or writer.inputs[:1]):
            expanded = entry_of(graph, written, lambda it: bool(it.layout.expanded))
            expander = graph.makers.get(expanded.id)
            if not written.layout.expanded or expander is None or expander.by_library or writer.by_library:
                continue
            spot = case.code.expression(expander.place)
            yield Diagnosis(
                expander.place,
                f"{case.called(expander)} makes {expanded.shape} with no copy, so its elements share memory",
                Blame("user", "your code writes into a tensor whose elements share memory"),
                also=(Mention(writer.place, "writes into it"),),
                edit=spot.become(f"{spot.atom}.clone()", "each element has its own memory") if spot else None,
                passing=search(case, "in place", "layout").passing,
            )
            return
