"""Variants on another device."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from shapebisect.explain.case import Case
from shapebisect.explain.variants.change import Change
from shapebisect.model.editing import DEVICES, on_cpu
from shapebisect.model.graph import Graph
from shapebisect.model.value import Value


def stray_and_home(read: Sequence[Value]) -> tuple[Value, Value] | None:
    """Of an op's tensors: the one that was left behind, and one on the device where it belongs."""
    # A number on the CPU goes with any device.
    placed = [it for it in read if it.device != "cpu" or it.shape]
    away = [it for it in placed if it.device != "cpu"]
    if not away:
        return None
    # Between two accelerators, the data goes to where the weights are.
    home = next((it for it in away if it.owner), away[0])
    stray = next((it for it in placed if it.device != home.device), None)
    return (stray, home) if stray else None


def other_device(case: Case, graph: Graph) -> Iterator[Change]:
    fault = graph.by_id.get(graph.fault)
    sides = stray_and_home(graph.reads(fault)) if fault and case.symptoms.is_about_devices else None
    on_device = [value for value in graph.values.values() if value.device != "cpu"]
    if sides is not None:  # to run all of it on the CPU would be no cure
        stray, home = sides
        yield Change(_all_on(graph, home.device), f"when all is on {home.device}", "device", stray.id)
    elif on_device:
        changed = on_cpu(graph, (*DEVICES, "meta"))
        yield Change(changed, f"on cpu; it fails on {on_device[0].device}", "device", on_device[0].id)


def _all_on(graph: Graph, device: str) -> Graph:
    layers = [op for op in graph.ops if op.role == "build" and graph.values[op.outputs[0]].parts]
    for op in layers:
        graph = graph.with_op(op.with_keyword("device", device))
    return graph.with_values(*(replace(value, device=device) for value in graph.tensors(graph.values)))
