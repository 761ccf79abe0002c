import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from shapebisect.explain.suspicions import edits
from shapebisect.explain.suspicions.check import Sighting, check
from shapebisect.explain.suspicions.demonstrations import alone, asserting, holding
from shapebisect.explain.suspicions.run import Run
from shapebisect.facts.slices import with_backward
from shapebisect.facts.source import last_name, own_nodes
from shapebisect.model.edit import Edit
from shapebisect.model.editing import with_input
from shapebisect.model.graph import Graph, Op
from shapebisect.model.suspicion import Cure, Demonstration
from shapebisect.model.value import ZEROS, Value


@check("not-in-optimizer")
def not_in_optimizer(run: Run) -> Iterator[Sighting]:
    """A layer gets gradients and is in no optimizer: it was forgotten, is in a plain list, or came too late.

    Example:
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.blocks = [nn.Linear(5, 5) for _ in range(2)]
                self.head = nn.Linear(5, 3)

            def forward(self, x):
                for block in self.blocks:
                    x = block(x).relu()
                return self.head(x)

        model = Net()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        F.cross_entropy(model(torch.randn(8, 5)), torch.randint(3, (8,))).backward()
        optimizer.step()

    Silent on:
        backbone, head, teacher, judge = nn.Linear(5, 4), nn.Linear(4, 3), nn.Linear(5, 3), nn.Linear(3, 2)
        optimizer = torch.optim.SGD(head.parameters(), 0.1)
        x = torch.randn(8, 5)
        F.mse_loss(judge(head(backbone(x))), judge(teacher(x))).backward()
        optimizer.step()
    """
    steps = run.ops_in_role("step")
    optimizer = run.graph.build_of(steps[0]) if steps else None
    if optimizer is None:
        return
    reached = run.with_gradient_from(run.backwards)
    by_hand = {value.storage for op in run.graph.ops for value in _handled_by_hand(run, op)}
    left_out = [
        op
        for op in reversed(reached)
        if op.role == "layer" and op.training and not op.by_library and _is_left_out(run, op, by_hand)
    ]
    if not left_out:
        return
    trained = [op for op in run.graph.ops if run.is_trained(op)]
    last_layers = _last_layers(run, left_out, trained)
    has_idle_parameters = _holds_unused_parameters(run, optimizer)
    for op in left_out:
        says = f"{run.called(op)} gets gradients, but no optimizer holds it, so it never trains."
        edit, place = None, run.written_at(op)
        if _is_outside_its_model(run, op):
            says += " It is not among its model's modules, as happens in a plain list or inside `forward`"
            edit = _as_module_list(run, op)
        elif has_idle_parameters and (op in last_layers or not trained):
            says += f" The optimizer, built at {optimizer.place}, holds others that nothing uses"
        elif op in last_layers and not run.loads_weights:
            says += f" The layers before it are in the optimizer at {optimizer.place}"
            edit = _given_to_optimizer(run, op, optimizer)
            place = optimizer.place
        else:
            continue
        yield Sighting(
            op, says, partial(_demonstrate, run, op, optimizer), edit, edit.place if edit else place
        )


def _handled_by_hand(run: Run, op: Op) -> list[Value]:
    """What comes before the first backward pass is only initialisation."""
    is_handling = bool(op.writes) or run.name(op) in ("grad", "data")
    is_late = bool(run.backwards) and op.id > run.backwards[0].id
    return run.operands(op) if is_handling and is_late and op.role == "" else []


def _is_left_out(run: Run, layer: Op, by_hand: set[int]) -> bool:
    parameters = run.parameters(layer)
    return bool(parameters) and not any(
        it.id in run.survey.optimized or it.storage in by_hand for it in parameters
    )


def _last_layers(run: Run, left_out: list[Op], trained: list[Op]) -> list[Op]:
    """Those that follow all that trains. One that also runs on other input is a fixed judge."""
    after, before = run.after(trained), run.graph.ancestors(trained)
    calls = run.ops_in_role("layer")
    elsewhere = {op.callee for op in calls if op.id not in after or op.id in before}
    return [op for op in left_out if op.callee not in elsewhere]


def _holds_unused_parameters(run: Run, optimizer: Op) -> bool:
    used = {it.id for op in run.graph.ops if op.role in ("", "layer") for it in run.parameters(op)}
    held = {it.id for it in run.operands(optimizer) if it.requires_grad}
    return bool(held - used - run.survey.trained)


def _is_outside_its_model(run: Run, layer: Op) -> bool:
    """It runs in a `forward` and has no path in the model, though the class that runs it built it."""
    build = run.graph.build_of(layer)
    if build is None or layer.place is None or run.graph.values[build.outputs[0]].path:
        return False
    owners = {_class_of(run, op) for op in (layer, build)}
    return layer.place.function == "forward" and len(owners) == 1 and None not in owners


def _class_of(run: Run, op: Op) -> ast.AST | None:
    node = run.node(op)
    return (
        next((it for it in run.sources.ancestors(node) if isinstance(it, ast.ClassDef)), None)
        if node
        else None
    )


def _as_module_list(run: Run, layer: Op) -> Edit | None:
    call = edits.own_call(run, layer)
    if call is None or not isinstance(call.func, ast.Attribute):
        return None
    plain: ast.AST | None = None
    match run.sources.statement_of(call):
        case ast.Assign(value=ast.List() | ast.ListComp() as made):
            plain = made
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=target) as method)) if (
            last_name(method) == "append"
        ):
            for node in own_nodes(run.sources.function_of(call)):
                if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == ast.unparse(target):
                    plain = node.value if isinstance(node.value, ast.List) else None
    if plain is None:
        return None
    text = f"{run.sources.text_of(call.func.value)}.ModuleList({run.sources.text_of(plain)})"
    return edits.replaced(run, plain, text, "the layers belong to the model, and train")


def _given_to_optimizer(run: Run, layer: Op, optimizer: Op) -> Edit | None:
    built, called = run.node(optimizer), edits.model_call(run, layer)
    if not isinstance(built, ast.Call) or not built.args or called is None:
        return None
    given, model = built.args[0], called[1]
    if last_name(given) != "parameters" or not model.isidentifier() or model in ast.unparse(given):
        return None
    text = f"[*{run.sources.text_of(given)}, *{model}.parameters()]"
    return edits.replaced(run, given, text, f"`{model}` trains too")


def _demonstrate(run: Run, layer: Op, optimizer: Op) -> Demonstration:
    weight = run.parameters(layer)[0]
    graph = with_backward(alone(run, [layer], layer), layer.outputs[0])
    plain = {"requires_grad": True, "leaf": True, "fill": ZEROS}
    graph, other = with_input(graph, run.operands(optimizer)[0], name="other_weight", **plain)
    graph = holding(graph.with_ops((*graph.ops, replace(optimizer, regions=()))), optimizer, other.id)

    def with_its_weight(graph: Graph) -> Graph:
        return holding(graph, graph.by_id[optimizer.id], other.id, weight.id)

    fact = '{0}.grad is None or any(held is {0} for held in {1}.param_groups[0]["params"])'
    graph = asserting(graph, fact, weight.id, optimizer.outputs[0])
    return Demonstration(graph, Cure(with_its_weight, "when the optimizer is given the layer's weight"))
