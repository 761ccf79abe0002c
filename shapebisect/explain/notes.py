"""What the recorded run says of a failure, whatever its cause."""

from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.facts.backends import backend_of
from shapebisect.facts.ranks import Fate, fate_of, ranks_named, states_of
from shapebisect.model.failure import gist


def notes_on(case: Case) -> Iterator[str]:
    of_the_failure = (_ranks, _dataset_item, _non_finite_operand, _size_of_error, _compilation, _device)
    for note in (*of_the_failure, _stopped_by_us, _dropped):
        yield from note(case)


def _ranks(case: Case) -> Iterator[str]:
    states = states_of(case.capture)
    if len(states) < 2 or fate_of(states[0]) is Fate.TERMINATED:
        return
    rank, error = states[0].rank, (case.failure.error, gist(case.failure.message))
    alike = [it.rank.number for it in states[1:] if (it.failure.error, gist(it.failure.message)) == error]
    also = f", and {ranks_named(alike)} in the same way" if alike else ""
    if case.failure.kind != "hang":
        yield f"Rank {rank.number} failed first{also}."
    if missing := set(range(rank.world)) - {it.rank.number for it in states}:
        yield f"There is no capture of {ranks_named(sorted(missing))}, which may have failed earlier."


def _dataset_item(case: Case) -> Iterator[str]:
    trace = case.trace
    if trace.item is not None:
        yield f"It fails on dataset item {trace.item}."
    elif trace.fetching is not None and trace.fetching.indices:
        yield f"It fails on the batch of dataset items {', '.join(map(str, trace.fetching.indices[:16]))}."


def _non_finite_operand(case: Case) -> Iterator[str]:
    value = next((it for it in case.operands if it.range and it.range.nans), None)
    if case.failure.kind == "nan" or case.fault is None or value is None or value.range is None:
        return
    name = case.name(value, f"The input of shape {value.shape}")
    yield f"{name} holds {value.range.nans:,} NaN among its {value.numel:,} values."
    if case.graph.title(case.fault).startswith("torch.linalg"):
        yield "PyTorch's docs warn that non-finite input to torch.linalg may raise or crash."


def _size_of_error(case: Case) -> Iterator[str]:
    if case.capture.error is not None:
        error, scale = case.capture.error
        what = {"backward": "gradient", "optimizer": "weight update"}.get(case.failure.phase, "result")
        yield f"In the real run, a {what} of up to {scale:.3g} is off by {error:.3g} against float64."


def _compilation(case: Case) -> Iterator[str]:
    if case.trace.eager_error is not None:
        error = case.trace.eager_error[0]
        yield f"It fails without {case.tracer} too, with {error}: {case.symptoms.headline}"
    elif case.reduced is not None:
        for backend in {backend_of(case.reduced, op) for op in case.reduced.ops} - {None}:
            yield f"The lightest backend that fails is {backend}."


def _device(case: Case) -> Iterator[str]:
    reduced = case.reduced
    ran_on = {value.device for value in case.operands} - {"cpu", "meta"}
    if reduced is not None and ran_on and all(value.device == "cpu" for value in reduced.values.values()):
        yield f"It failed on {min(ran_on)}, and fails in the same way on cpu."


def _stopped_by_us(case: Case) -> Iterator[str]:
    if case.failure.kind == "nan":
        yield "If your script deals with such a step itself, --no-nan lets it run on."


def _dropped(case: Case) -> Iterator[str]:
    count, first_error = case.trace.dropped
    if count:
        times = "once" if count == 1 else f"{count:,} times"
        yield f"The recorder's own work failed {times} ({first_error}), so the trace may lack some ops."
