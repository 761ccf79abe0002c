from collections.abc import Iterator
from functools import partial

from shapebisect.explain.suspicions import edits
from shapebisect.explain.suspicions.check import Sighting, check
from shapebisect.explain.suspicions.demonstrations import alone, asserting
from shapebisect.explain.suspicions.run import REARRANGING, REGRESSION_LOSSES, Run, named
from shapebisect.model.graph import Graph, Op
from shapebisect.model.suspicion import Cure, Demonstration
from shapebisect.model.value import Value

ARITHMETIC = ("+", "-", "*", "/", "add", "sub", "mul", "div")
ELEMENTWISE = {"abs", "neg", "pow", "**", "square", "sqrt", "exp", "log", "clamp", "relu", "tanh", "sigmoid"}
ADDING_AN_AXIS = {"unsqueeze", "indexing", "view", "reshape", "sum", "mean", "norm"}


@check("loss-broadcast")
def loss_broadcast(run: Run) -> Iterator[Sighting]:
    """A column (N, 1) meets a row (N,) on the way to the loss, which then compares every pair of samples.

    Example:
        model = nn.Linear(5, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        x, y = torch.randn(32, 5), torch.randn(32)
        loss = ((model(x) - y) ** 2).mean()
        loss.backward()
        optimizer.step()

    Silent on:
        model = nn.Linear(5, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        good, bad = model(torch.randn(32, 5)), model(torch.randn(32, 5))
        ranking = (bad - good.squeeze(1)).relu().mean()
        squares = good.pow(2).sum(1)
        distances = squares[:, None] + squares - 2 * good @ good.T
        (ranking + distances.mean()).backward()
        optimizer.step()
    """
    for op in run.ops_named(*ARITHMETIC, *REGRESSION_LOSSES):
        if (pair := _column_and_row(run, op)) is None or op.id not in run.before_a_loss:
            continue
        column, row = pair
        if not run.is_loss(op) and (_is_meant(run, column, row) or not _is_only_averaged(run, op)):
            continue
        shape = row.shape or ()
        says = (
            f"{named(column, 'one operand')} is {column.shape} and {named(row, 'the other')} is {shape}."
            f" They broadcast to {(*shape, shape[-1])}, so the loss pairs every sample with every other"
        )
        meaning = "each sample is compared with its own target"
        edit = edits.followed_by(run, edits.operand_node(run, op, column), ".squeeze(-1)", meaning)
        yield Sighting(op, says, partial(_demonstrate, run, op, column, row), edit)


def _column_and_row(run: Run, op: Op) -> tuple[Value, Value] | None:
    operands = sorted(run.operands(op), key=lambda value: -len(value.shape or ()))
    if len(operands) != 2:
        return None
    column, row = operands
    is_pair = len(row.shape or ()) == 1 and row.numel > 1 and column.shape == (row.numel, 1)
    return (column, row) if is_pair else None


def _is_meant(run: Run, column: Value, row: Value) -> bool:
    """The axis was added for the purpose, or both sides come of one tensor or layer."""
    maker = run.maker_past(column, ELEMENTWISE)
    if maker and run.name(maker) in ADDING_AN_AXIS and not maker.by_library:
        return True
    first, second = (run.maker_past(value, ELEMENTWISE | REARRANGING) for value in (column, row))
    if any(maker is None and not value.leaf for maker, value in ((first, column), (second, row))):
        return True  # the ops that would tell were not recorded
    if first is None or second is None:
        return column.storage == row.storage
    return first is second or (first.role == "layer" and first.callee == second.callee)


def _is_only_averaged(run: Run, op: Op) -> bool:
    """A matrix that is meant is masked, or reduced an axis at a time."""
    users = [user for user in run.users(op) if user.id in run.before_a_loss]
    result = run.result(op)
    for user in users:
        reduced = run.result(user)
        if result is None or reduced is None:
            return False
        if run.name(user) in ("mean", "sum", *REGRESSION_LOSSES) and reduced.shape == ():
            continue
        others = [value for value in run.operands(user) if value is not result]
        is_elementwise = run.name(user) in (*ELEMENTWISE, *ARITHMETIC, "detach")
        if not is_elementwise or any(value.shape == result.shape for value in others):
            return False
        if not _is_only_averaged(run, user):
            return False
    return bool(users)


def _demonstrate(run: Run, op: Op, column: Value, row: Value) -> Demonstration:
    def flattened(graph: Graph) -> Graph:
        return graph.with_value(column.id, shape=(graph.values[column.id].numel,))

    fact = "torch.broadcast_shapes({0}.shape, {1}.shape).numel() == {0}.numel()"
    graph = asserting(alone(run, [op], op), fact, column.id, row.id)
    return Demonstration(graph, Cure(flattened, f"when {named(column, 'the column')} has one axis"))
