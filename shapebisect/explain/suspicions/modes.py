"""What the two checks of dropout and batch norm share."""

from dataclasses import replace
from functools import partial

from shapebisect.explain.suspicions import edits
from shapebisect.explain.suspicions.check import Sighting
from shapebisect.explain.suspicions.demonstrations import alone, asserting
from shapebisect.explain.suspicions.run import Run
from shapebisect.facts.source import span_of
from shapebisect.model.edit import Edit
from shapebisect.model.graph import Graph, Op
from shapebisect.model.suspicion import Cure, Demonstration


def has_modes(run: Run, layer: Op) -> bool:
    if "dropout" in run.name(layer):
        return run.setting(layer, "p", default=0.5) != 0
    is_norm = run.name(layer).startswith("batchnorm")
    return is_norm and run.setting(layer, "track_running_stats", 4) is not False


def mode_sighting(run: Run, layer: Op, says: str, edit: Edit | None) -> Sighting:
    called = edits.model_call(run, layer)
    place = run.sources.place(run.sources.key_of(called[0]), span_of(called[0]).line) if called else None
    return Sighting(layer, says, partial(_demonstrate, run, layer), edit, place)


def _demonstrate(run: Run, layer: Op) -> Demonstration:
    def switched(graph: Graph) -> Graph:
        return graph.with_op(replace(graph.by_id[layer.id], training=not layer.training))

    graph = alone(run, [layer], layer)
    if layer.training:
        fact = "torch.equal({1}, {0}.eval()({2}))"
        graph = asserting(graph, fact, layer.inputs[0], layer.outputs[0], layer.inputs[1])
        return Demonstration(graph, Cure(switched, "in eval mode"))
    graph = asserting(graph, "{0}.training", layer.inputs[0])
    return Demonstration(graph, Cure(switched, "in training mode"))
