"""Two results disagree. The repro is one op under two settings, or else the whole check."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.facts.comparison import compared, shares_its_inputs, side_of
from shapebisect.facts.slices import is_whole, sliced
from shapebisect.failures.kind import Kind, Run
from shapebisect.model.argument import Ref, Seq, Symbol, refs
from shapebisect.model.capture import Capture, Trace
from shapebisect.model.editing import with_added
from shapebisect.model.graph import Contrast, Graph, Keywords, Op
from shapebisect.model.outcome import Outcome
from shapebisect.model.reasons import Inherent
from shapebisect.model.value import CONTIGUOUS, Value
from shapebisect.render.contrast import unfolded
from shapebisect.render.script import render

_MODAL = re.compile(r"Dropout|BatchNorm|InstanceNorm|RReLU|Attention|Transformer|RNN|LSTM|GRU")
ASSERT_CLOSE = "torch.testing.assert_close"
LEAST_SHARE_OF_DIFFERENCE = 0.05
"""A difference below this share of what it was, or of 1 if it was larger, is rounding and another failure."""
MOST_HYPOTHESES, MOST_PARAMETERS = 24, 3
LOOSE: Keywords = (("rtol", 0.05), ("atol", 0.01))
"""Against float64 or another device, a narrow dtype is never within the default tolerances."""


class Mismatch(Kind):
    about_values = True

    def __init__(self, capture: Capture) -> None:
        super().__init__(capture)
        self._least_difference: float | None = None

    @staticmethod
    def claims(capture: Capture) -> bool:
        return capture.failure.kind == "mismatch"

    def resembles(self, outcome: Outcome) -> bool:
        # It may be found by one check and shown by another.
        differs = self.raises_its_type(outcome) and re.search(r"are not (close|equal)!", outcome.message)
        return bool(differs) or super().resembles(outcome)

    def shows_in(self, graph: Graph, outcome: Outcome, run: Run) -> bool:
        check, found = graph.by_id[graph.raiser], difference(outcome)
        if check.role != "check":
            return self.matches(outcome)
        if outcome.error != "AssertionError":
            return False
        if check.form != "assert" and (found is None or found < (self._least_difference or 0)):
            return False
        if graph.contrast is None:
            # Sizes of 1 make NaN of many formulas, and then any two differ.
            is_new_nan = found == math.inf and "difference: nan" not in self.failure.message
            if is_new_nan or not shares_its_inputs(graph):
                return False
        elif run(render(unfolded(graph, control=True)).program).status != "passed":
            return False
        if self._least_difference is None and found is not None:
            self._least_difference = LEAST_SHARE_OF_DIFFERENCE * min(found, 1.0)
        return True

    def has_faded(self, outcome: Outcome) -> bool:
        before, now = difference(Outcome("raised", message=self.failure.message)), difference(outcome)
        if before is None or now is None:
            return False
        return now < LEAST_SHARE_OF_DIFFERENCE * min(before, 1.0) or before < now == math.inf

    def starts(self, trace: Trace) -> Iterator[Graph]:
        return _mismatch_starts(trace, self.failure.phase)

    def why_not_source(self) -> Inherent | None:
        found_by_compare = self.capture.error is not None
        return Inherent("the op, run alone, agrees with its reference") if found_by_compare else None


def difference(outcome: Outcome) -> float | None:
    found = re.search(r"[Aa]bsolute difference: (\S+)", outcome.message)
    return float(found[1].replace("nan", "inf")) if found else None


def _mismatch_starts(trace: Trace, phase: str) -> Iterator[Graph]:
    graph, check = trace.graph, trace.raiser
    if check is None and trace.fault is not None:
        for contrast in _references(graph, trace.fault):
            tolerances = LOOSE if contrast.kind in ("dtype", "device") else ()
            yield from _one_op(graph, trace.fault, contrast, phase, tolerances)
    if check is None:
        return
    pairs = compared(graph, check)
    left, right = (side_of(graph, [pair[index] for pair in pairs]) for index in (0, 1))
    tester = check if check.form == "call" else graph.makers.get(check.inputs[0], check)
    tolerances = tuple(pair for pair in tester.kwargs if pair[0] in ("rtol", "atol"))
    tolerances = tolerances if len(tolerances) == 2 else ()
    for op, contrast in _differences(graph, left, right)[:MOST_HYPOTHESES]:
        yield from _one_op(graph, op, contrast, "forward", tolerances)
    # How the weights that both sides share were trained plays no part.
    history = {it for it in left & right if graph.by_id[it].role == "step"}
    whole = sliced(graph, (left | right | graph.ancestors([check])) - history, check)
    if not is_whole(whole):
        return
    if check.form == "assert" and len(pairs) == 1:  # assert_close says by how much the sides differ
        exact = graph.short_title(tester) == "equal"
        given = dict(tester.kwargs) if graph.short_title(tester) == "allclose" else {}
        limits = (
            ("rtol", given.get("rtol", 0 if exact else 1e-5)),
            ("atol", given.get("atol", 0 if exact else 1e-8)),
        )
        close = replace(
            check, form="call", callee=Symbol(ASSERT_CLOSE), args=tuple(map(Ref, pairs[0])), kwargs=limits
        )
        if exact or graph.short_title(tester) == "allclose":
            yield _with_equal_inputs_merged(whole.with_op(close))
    yield _with_equal_inputs_merged(whole)


def _references(graph: Graph, op: Op) -> Iterator[Contrast]:
    """Each way in which `--compare`'s reference differed from the real run."""
    build = graph.build_of(op)
    if op.role == "wrapped":
        yield Contrast("compile")
    for key in ("fused", "foreach"):
        if build is not None and op.role == "step" and build.keyword(key) is not False:
            yield Contrast("keyword", build.id, key, False)
    given = graph.tensors([*op.inputs, *(op.gradient[1:] if op.gradient else ())])
    yield from (Contrast("layout", value.id) for value in given[::-1] if value.layout != CONTIGUOUS)
    if op.regions:
        yield Contrast("regions")
    if any(value.device != "cpu" for value in graph.reads(op)):
        yield Contrast("device")
    yield Contrast("dtype")


def _differences(graph: Graph, left: set[int], right: set[int]) -> list[tuple[Op, Contrast]]:
    """The settings in which one line of the user's ran differently for the two sides."""
    by_line = {(op.place, graph.title(op)): op for op in graph.ops if op.id in right - left}
    by_name = {graph.short_title(op).lower(): op for op in by_line.values()}
    found: dict[tuple[object, ...], tuple[Op, Contrast]] = {}
    for op in (op for op in graph.ops if op.id in left - right and op.role != "build"):
        if op.role == "wrapped" and graph.build_of(op) is not None:
            found["compile", op.place] = (op, Contrast("compile"))
        other = by_line.get((op.place, graph.title(op))) or by_name.get(graph.short_title(op).lower())
        if other is None:
            continue
        for odd, contrast in _settings(graph, op, other):
            found.setdefault((contrast.kind, contrast.name, op.place, graph.title(op)), (odd, contrast))
    for op in (
        op for op in graph.ops if op.id in right - left and op.role == "wrapped" and graph.build_of(op)
    ):
        found["compile", op.place] = (op, Contrast("compile"))
    # Whole layers and steps have the most paths to choose from.
    settings = sorted(found.values(), key=lambda pair: (not pair[0].role, -len(graph.reads(pair[0]))))
    random = {op.place: op for op in graph.ops if op.id in left ^ right and _may_drop_out(graph, op)}
    return settings + [(op, Contrast("repeat")) for op in random.values()]


def _may_drop_out(graph: Graph, op: Op) -> bool:
    if op.role == "layer":
        return op.training and bool(_MODAL.search(graph.short_title(op)))
    return "dropout" in graph.short_title(op) or bool(op.keyword("dropout_p"))


def _settings(graph: Graph, one: Op, other: Op) -> Iterator[tuple[Op, Contrast]]:
    """For each difference: the op with the less ordinary setting, and the contrast that undoes it."""
    if one.regions != other.regions:
        odd, plain = sorted((one, other), key=lambda op: -len(op.regions))
        yield odd, Contrast("regions", regions=plain.regions)
    if one.training != other.training and _MODAL.search(graph.short_title(one)):
        yield (one if one.training else other), Contrast("training")
    for first, second in ((one, other), (other, one)):
        # A layer that was built twice would have other weights, and differ for that reason.
        has_weights = first.role == "layer" and graph.values[first.inputs[0]].parts
        builds = [] if has_weights else [(graph.build_of(first), graph.build_of(second))]
        for mine, theirs in ((first, second), *builds):
            if mine is None or theirs is None:
                continue
            for key, value in mine.kwargs:
                default = False if value is True else None
                differs = (
                    theirs.keyword(key) is None
                    if key == "out"
                    else not refs(value) and theirs.keyword(key, default) != value
                )
                if differs and value is not False:
                    yield first, Contrast("keyword", mine.id, key, theirs.keyword(key, default))
        for given, peer in zip(graph.tensors(first.inputs), graph.tensors(second.inputs), strict=False):
            if given.layout != CONTIGUOUS and peer.layout == CONTIGUOUS:
                yield first, Contrast("layout", given.id)
            if given.device != "cpu" and peer.device == "cpu":
                yield first, Contrast("device")


def _one_op(graph: Graph, op: Op, contrast: Contrast, phase: str, tolerances: Keywords) -> Iterator[Graph]:
    build = graph.build_of(op)
    if op.role == "step" and build is not None:
        for parameter in sorted(graph.reads(op), key=lambda value: -value.numel)[:MOST_PARAMETERS]:
            alone = graph.with_op(replace(build, args=(Seq("list", (Ref(parameter.id),)),)))
            yield _checked(sliced(alone, {op.id}, op), parameter, contrast, tolerances)
        return
    inside = {it.id for it in graph.ops if build and build.body and it.scope == build.body.scope}
    piece = sliced(graph, {op.id, *inside}, op)
    if not is_whole(piece):
        return
    if phase != "backward" or op.gradient is None:
        yield from (_checked(piece, value, contrast, tolerances) for value in graph.tensors(op.outputs)[:2])
        return
    output, gradient = op.gradient
    piece = piece.with_value(gradient, name="grad")
    for value in [it for it in graph.reads(op) if it.requires_grad][:MOST_PARAMETERS]:
        args = (Ref(op.outputs[min(output, len(op.outputs) - 1)]), Ref(value.id), Ref(gradient))
        asked, grad = with_added(piece, "call", "torch.autograd.grad", *args, like=value, was=())
        asked = asked.with_op(replace(grad, result=Seq("tuple", (grad.result,))))
        yield _checked(
            replace(asked, pinned=frozenset({grad.id})), asked.values[grad.outputs[0]], contrast, tolerances
        )


def _checked(graph: Graph, value: Value, contrast: Contrast, tolerances: Keywords) -> Graph:
    graph, check = with_added(graph, "call", ASSERT_CLOSE, Ref(value.id), role="check", kwargs=tolerances)
    return replace(graph, raiser=check.id, contrast=contrast)


def _with_equal_inputs_merged(graph: Graph) -> Graph:
    """Two copies of one weight are one input."""
    first: dict[tuple[object, ...], int] = {}
    sources = {}
    for value in (it for it in graph.inputs if it.fill.kind == "data"):
        sources[value.id] = first.setdefault((value.shape, value.dtype, value.layout, value.fill), value.id)
    return graph.rewired({old: new for old, new in sources.items() if old != new})
