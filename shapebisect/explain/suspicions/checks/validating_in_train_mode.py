import ast
from collections import Counter
from collections.abc import Iterator
from functools import partial

from shapebisect.explain.suspicions import edits
from shapebisect.explain.suspicions.check import Sighting, check
from shapebisect.explain.suspicions.demonstrations import alone, asserting
from shapebisect.explain.suspicions.modes import has_modes, mode_sighting
from shapebisect.explain.suspicions.run import Run
from shapebisect.facts.source import last_name
from shapebisect.model.edit import Edit
from shapebisect.model.graph import Graph, Op
from shapebisect.model.suspicion import Cure, Demonstration

COMPARING = ("==", "eq", "!=", "ne")


@check("validating-in-train-mode")
def validating_in_train_mode(run: Run) -> Iterator[Sighting]:
    """A model is scored against labels with its dropout on, or its batch norm still gathering statistics.

    Example:
        model = nn.Sequential(nn.Linear(5, 6), nn.Dropout(), nn.Linear(6, 3))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        F.cross_entropy(model(torch.randn(8, 5)), torch.randint(3, (8,))).backward()
        optimizer.step()
        with torch.no_grad():
            right = model(torch.randn(9, 5)).argmax(1) == torch.randint(3, (9,))

    Silent on:
        model = nn.Sequential(nn.Linear(5, 6), nn.Dropout(), nn.Linear(6, 3))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        x, held_out = torch.randn(8, 5), torch.randn(9, 5)
        with torch.no_grad():
            target = model(x + 0.1)
        F.mse_loss(model(x), target).backward()
        optimizer.step()
        with torch.no_grad():
            votes = torch.stack([model(held_out) for _ in range(4)]).mean(0)
            right = votes.argmax(1) == torch.randint(3, (9,))
    """
    scores = [op for op in run.graph.ops if run.is_loss(op) or _compares_tensors(run, op)]
    scored = run.graph.ancestors(scores) - run.before_a_loss
    unlearning = [op for op in run.graph.ops if op.id in scored and run.has_grad_off(op) and not op.scope]
    if not unlearning:
        return
    # The same input twice in one step is dropout sampled on purpose, or a second look at a training batch.
    uses = Counter((op.step, op.inputs) for op in run.ops_in_role("layer"))
    trained_on = {op.inputs for op in run.ops_in_role("layer") if op.id in run.before_a_loss}
    repeated = run.after(
        op for op in run.ops_in_role("layer") if uses[op.step, op.inputs] > 1 or op.inputs in trained_on
    )
    layers = [op for op in unlearning if op.role == "layer" and op.id not in repeated]
    after_training = run.after(op for op in layers if run.is_trained(op) and op.training)
    for op in layers:
        if op.id in after_training and op.training and has_modes(run, op):
            effect = "drops features at random" if "dropout" in run.name(op) else "learns from this data"
            says = f"the model is scored in training mode, so {run.called(op)} {effect}"
            yield mode_sighting(run, op, says, _evaluated(run, op))
    in_eval_mode = run.after(op for op in layers if not op.training)
    for op in unlearning:
        if op.id in in_eval_mode and op.role != "layer" and _drops_by_default(run, op):
            says = f"the model is in eval mode, but {run.called(op)} drops features unless it is told so"
            call = edits.own_call(run, op)
            edit = None
            if call and "self" in ast.unparse(run.sources.function_of(call)):
                edit = edits.with_keyword(
                    run, call, "training", "self.training", "dropout is off in eval mode"
                )
            yield Sighting(op, says, partial(_demonstrate_function, run, op), edit)


def _compares_tensors(run: Run, op: Op) -> bool:
    return run.name(op) in COMPARING and len(run.operands(op)) == 2


def _drops_by_default(run: Run, op: Op) -> bool:
    if not run.name(op).startswith("dropout") or not has_modes(run, op):
        return False
    call = edits.own_call(run, op)
    return call is not None and len(call.args) < 3 and all(it.arg in ("p", "inplace") for it in call.keywords)


def _evaluated(run: Run, layer: Op) -> Edit | None:
    """Around the block that turns gradients off, so that training goes on in training mode."""
    called = edits.model_call(run, layer)
    if called is None or not called[1].isidentifier():
        return None
    for block in run.sources.ancestors(called[0]):
        if isinstance(block, ast.With) and last_name(block.items[0].context_expr) in (
            "no_grad",
            "inference_mode",
        ):
            lines = edits.line_before(run, block, f"{called[1]}.eval()")
            lines += edits.line_after(run, block, f"{called[1]}.train()")
            return edits.spliced(run, block, lines, "the model is scored in eval mode")
    return None


def _demonstrate_function(run: Run, dropout: Op) -> Demonstration:
    def told(graph: Graph) -> Graph:
        return graph.with_op(graph.by_id[dropout.id].with_keyword("training", False))

    graph = asserting(
        alone(run, [dropout], dropout), "torch.equal({0}, {1})", dropout.outputs[0], dropout.inputs[0]
    )
    return Demonstration(graph, Cure(told, "with `training=False`"))
