import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.spots import Spot
from shapebisect.explain.variants import passing
from shapebisect.explain.verdicts import on_rejected_input
from shapebisect.model.graph import Op


@cause("width-not-carried")
def width_not_carried(case: Case) -> Iterator[Diagnosis]:
    """A loop builds each layer for the same input width, and never takes over the last layer's output width.

    Example:
        layers, given = [], 5
        for made in (8, 12):
            layers.append(nn.Linear(given, made))
        nn.Sequential(*layers)(torch.ones(3, 5))

    Silent on:
        layers, given = [], 5
        for made in (8, 12):
            layers.append(nn.Linear(given, made))
        layers[1](torch.ones(3, 7))
    """
    blame, fault = on_rejected_input(case), case.fault
    build = case.graph.build_of(fault) if fault else None
    if blame is None or fault is None or build is None or not case.symptoms.is_about_sizes:
        return
    if not _follows_its_like(case, fault, build):
        return
    for call in filter(None, map(case.code.call, build.stack)):
        loop = next(call.around(ast.For), None)
        widths = [*call.node.args, *(it.value for it in call.node.keywords)][:2]
        if loop is None or len(widths) < 2 or not _is_constant_in(loop, widths[0]):
            continue
        given, made = (call.part(it).text for it in widths)
        last = loop.part(loop.node.body[-1])
        edit = last.become_lines([last.text, f"{given} = {made}"], "each layer takes what the last one gives")
        says = f"`{given}` is never updated, so {case.called(fault)} is built for the first layer's input"
        also = (Mention(call.place, f"builds each layer with `{given}`"),)
        yield Diagnosis(last.place, says, blame, also=also, edit=edit, passing=passing(case, "size"))
        return


def _follows_its_like(case: Case, fault: Op, build: Op) -> bool:
    """Whether its input comes from a layer that the same expression built, with the same first size."""
    graph = case.graph
    before = (graph.build_of(graph.by_id[it]) for it in graph.ancestors([fault]) - {fault.id})
    return any(
        it is not None
        and it is not build
        and it.stack == build.stack
        and _first_size(it) == _first_size(build)
        for it in before
    )


def _first_size(build: Op) -> int | None:
    return next((it for it in build.nodes if type(it) is int), None)


def _is_constant_in(loop: Spot[ast.For], width: ast.expr) -> bool:
    stored = {it.node.id for it in loop.find(ast.Name) if isinstance(it.node.ctx, ast.Store)}
    return isinstance(width, ast.Name) and width.id not in stored
