import ast
from collections.abc import Iterator
from functools import partial

from shapebisect.explain.suspicions import edits
from shapebisect.explain.suspicions.check import Sighting, check
from shapebisect.explain.suspicions.demonstrations import alone, asserting
from shapebisect.explain.suspicions.run import Run
from shapebisect.facts.source import last_name, own_nodes
from shapebisect.model.editing import passed_through
from shapebisect.model.graph import Graph, Op
from shapebisect.model.suspicion import Cure, Demonstration

LEAST_STEPS, LEAST_EVALUATIONS = 3, 8
MEANING = "only the numbers are kept, and not the graph that computed them"


@check("growing-memory")
def growing_memory(run: Run) -> Iterator[Sighting]:
    """A list or a running sum keeps a result of every step, and with it that step's autograd graph.

    Example:
        model = nn.Linear(5, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        history = []
        for step in range(4):
            loss = model(torch.randn(8, 5)).pow(2).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            history.append(loss)

    Silent on:
        model = nn.Linear(5, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        history = []
        for episode in range(4):
            costs, total = [], 0
            for move in range(10):
                cost = model(torch.randn(5)).pow(2).mean()
                costs.append(cost)
                total += cost
            optimizer.zero_grad()
            total.backward()
            optimizer.step()
            history.append(total.detach())
    """
    yield from _lists(run)
    yield from _running_sums(run)


def _lists(run: Run) -> Iterator[Sighting]:
    by_line: dict[object, list[Op]] = {}
    for value in sorted(run.survey.holding_graphs):
        if maker := run.graph.makers.get(value):
            by_line.setdefault((maker.stack, maker.callee), []).append(maker)
    for makers in by_line.values():
        evaluated = [op for op in makers if not op.training and op.id not in run.before_a_loss]
        never_used = len(evaluated) >= LEAST_EVALUATIONS
        if len({op.step for op in makers}) < LEAST_STEPS and not never_used:
            continue
        if appended := _appended(run, makers[0]):
            kept, holder = appended
            says = (
                f"`{holder}` keeps `{run.sources.text_of(kept)}` with its autograd graph each time:"
                f" {len(makers):,} of them were still alive, so memory grows as the run goes on"
            )
            edit = edits.followed_by(run, kept, ".detach()", MEANING)
            demonstrate, place = partial(_demonstrate, run, makers[0]), run.sources.place_of(kept)
            yield Sighting(makers[0], says, demonstrate, edit, place, changes_results=False)


def _appended(run: Run, maker: Op) -> tuple[ast.expr, str] | None:
    """The argument of the `append` that takes an op's result, in its function or a caller, and the list."""
    for place in maker.stack:
        node = run.sources.node_at(place)
        if node is None or place.function == "forward":  # a list of a model's own lasts for one call
            continue
        parent = run.sources.parent[node]
        names = [ast.unparse(target) for target in parent.targets] if isinstance(parent, ast.Assign) else []
        for call in own_nodes(run.sources.function_of(node)):
            match call:
                case ast.Call(func=ast.Attribute(attr="append", value=holder), args=[kept]):
                    if kept is node or (isinstance(kept, ast.Name) and kept.id in names):
                        return kept, run.sources.text_of(holder)
    return None


def _running_sums(run: Run) -> Iterator[Sighting]:
    chains: dict[int, set[int]] = {}
    for op in run.ops_named("+", "+="):
        result, operands = run.result(op), run.operands(op)
        if result is None or not result.requires_grad or op.id in run.before_a_loss:
            continue
        earlier = run.graph.makers.get(operands[0].id)
        is_continued = earlier is not None and earlier.place == op.place
        chains[op.id] = {op.step} | (chains.get(earlier.id, set()) if earlier and is_continued else set())
        terms = edits.argument_nodes(run, op)
        if len(chains[op.id]) == LEAST_STEPS and terms:
            says = (
                f"`{last_name(terms[0])}` adds up tensors that need gradients, so it keeps the autograd"
                " graph of every step, and memory grows as the run goes on"
            )
            edit = edits.followed_by(run, terms[1], ".detach()", MEANING)
            yield Sighting(op, says, partial(_demonstrate, run, op), edit, changes_results=False)


def _demonstrate(run: Run, maker: Op) -> Demonstration:
    def detached(graph: Graph) -> Graph:
        return passed_through(graph, maker.outputs[0], graph.by_id[graph.raiser], "detach")

    graph = alone(run, [maker], maker)
    for operand in run.operands(maker):
        graph = graph.with_value(operand.id, requires_grad=operand.requires_grad, leaf=not maker.writes)
    graph = asserting(graph, '{0}.grad_fn is None, "whatever keeps it keeps its graph"', maker.outputs[0])
    return Demonstration(graph, Cure(detached, "when it is detached before it is kept"))
