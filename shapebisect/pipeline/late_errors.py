"""Finds the op behind a device's late error by running the last ops on the CPU, which checks each index."""

import contextlib
import json
import re
from dataclasses import replace

from shapebisect.facts.slices import can_spell, is_whole, sliced
from shapebisect.facts.symptoms import Symptoms
from shapebisect.failures.late_error import SYNCHRONIZE, LateError
from shapebisect.model.capture import Capture
from shapebisect.model.defects import contained
from shapebisect.model.editing import DEVICES, on_cpu
from shapebisect.model.failure import headline
from shapebisect.model.graph import Graph, Op
from shapebisect.model.outcome import NOTES, Outcome, Program
from shapebisect.model.reasons import SurfacedLate
from shapebisect.model.report import Report
from shapebisect.model.value import ZEROS, Fill, Range, Value, is_inexact, pack_integers
from shapebisect.pipeline.job import Found, Job
from shapebisect.reduce.trials import OutOfTime
from shapebisect.render.script import render

MOST_SUSPECTS, PROOF_SECONDS = 64, 120.0
_TAKES_INDICES = re.compile(
    r"(?i)embedding|cross_?entropy|nll|ctc|margin|index|gather|scatter|take|put|one_hot|bincount|unpool"
)


def seen_on_cpu(job: Job, found: Found) -> Found | None:
    """The failure as it would have been on the CPU; None unless some op of the last steps fails there."""
    capture, failure = found.capture, found.capture.failure
    if capture.trace is None or not Symptoms(failure.message).may_be_late:
        return None
    job.observer.stage("Running the last ops on the CPU")
    graph = on_cpu(capture.trace.graph, (*DEVICES, "meta"))
    pieces = (_with_known_indices(graph, graph.by_id[op.id]) for op in _suspects(capture.trace.graph))
    with contained("running the last ops on the CPU"), contextlib.suppress(OutOfTime):
        for piece in filter(None, pieces):
            outcome = job.trials.run(_noting_indices(piece))
            if outcome.notes and Symptoms(outcome.message).is_about_range:
                remark = SurfacedLate(outcome.error, headline(outcome.message))
                return found.with_capture(_failing_at(capture, graph, piece, outcome)).remarking(remark)
    return None


def as_on_device(job: Job, found: Found, report: Report, original: Capture) -> tuple[Found, Report]:
    """With the program's own failure again, and with a repro for its device, if that fails there."""
    report = replace(report, failure=original.failure)
    found = replace(found, capture=original)
    values = original.trace.graph.values.values() if original.trace else ()
    if report.repro is None or not any(value.device.startswith("cuda") for value in values):
        return found, report
    repro = _on_cuda(report.repro)
    run = job.tools.prover.start(repro, PROOF_SECONDS)
    try:
        outcome = run.wait()
    finally:
        run.cancel()
    if not LateError(original).matches(outcome):
        return found, report
    passing = replace(report.passing, program=_on_cuda(report.passing.program)) if report.passing else None
    return found, replace(report, repro=repro, passing=passing, repro_traceback=outcome.traceback)


def _on_cuda(program: Program) -> Program:
    imports, _, rest = program.source.partition("\n\n")
    return replace(program, source=f'{imports}\n\ntorch.set_default_device("cuda")\n{rest}{SYNCHRONIZE}()\n')


def _indices(graph: Graph, op: Op) -> list[Value]:
    return [value for value in graph.tensors(op.inputs) if value.dtype in ("int64", "int32")]


def _suspects(graph: Graph) -> list[Op]:
    """The earliest first, since what follows a failed kernel was never computed."""
    last_step = max((op.step for op in graph.ops), default=0)
    ops = [op for op in graph.ops if op.step >= last_step - 1 and op.role != "build" and can_spell(op)]
    ops = [op for op in ops if _indices(graph, op) and _TAKES_INDICES.search(graph.title(op))]
    return [op for op in ops if any(value.device != "cpu" for value in graph.reads(op))][-MOST_SUSPECTS:]


def _with_known_indices(graph: Graph, suspect: Op) -> Graph | None:
    """The op with those that compute its indices. None if they cannot be had as they were."""
    ops, unknown = {suspect.id}, [it for it in _indices(graph, suspect) if it.fill.kind != "data"]
    for value in unknown:
        maker = graph.makers.get(value.id)
        if maker is None or not can_spell(maker) or "rand" in graph.title(maker):
            return None
        if maker.id in ops:
            continue
        ops.add(maker.id)
        for operand in graph.tensors(maker.inputs):
            # A copy that never reached the host reads as zeros, from which a false index could be computed.
            if is_inexact(operand.dtype) or (operand.fill.kind == "data" and not any(operand.fill.data)):
                return None
            if operand.fill.kind != "data":
                unknown.append(operand)
    piece = sliced(graph, ops, suspect)
    if not is_whole(piece):
        return None
    return piece.with_values(*(replace(it, fill=ZEROS) for it in piece.inputs if is_inexact(it.dtype)))


def _noting_indices(piece: Graph) -> Program:
    """It writes down the indices just before the suspect, which is its last line, is given them."""
    script = render(piece)
    *before, last = script.program.source.splitlines()
    names = [script.names[value.id] for value in _indices(piece, piece.by_id[piece.fault])]
    indent = last[: len(last) - len(last.lstrip())]
    lists = ", ".join(f"{name}.flatten().tolist()" for name in names)
    note = f"{indent}__import__('pathlib').Path({NOTES!r}).write_text(str([{lists}]))"
    return replace(script.program, source="\n".join([*before, note, last, ""]))


def _failing_at(capture: Capture, graph: Graph, piece: Graph, outcome: Outcome) -> Capture:
    assert capture.trace is not None
    op = graph.by_id[piece.fault]
    for value, numbers in zip(_indices(graph, op), json.loads(outcome.notes), strict=True):
        if numbers and len(numbers) == value.numel:
            fill = Fill("data", data=pack_integers(numbers, value.dtype))
            graph = graph.with_value(value.id, fill=fill, range=Range(min(numbers), max(numbers)))
    op = replace(op, result=None)
    graph = graph.with_ops([*(it for it in graph.ops if it.id < op.id), op])
    failure = replace(
        capture.failure,
        phase="forward",
        error=outcome.error,
        message=outcome.message,
        stack=op.stack,
        traceback="",
    )
    trace = replace(
        capture.trace, graph=graph, raiser=op, fault=op, earlier=(), in_backward=(), from_statement=False
    )
    return replace(capture, failure=failure, trace=trace)
