"""`--compare`: checks each op's outputs and gradients, and each update, against a reference.

A result is wrong only if it is far from float64 *and* the plainest run in its own dtype is not. So rounding,
however badly an op amplifies it, raises no alarm.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import sys
import warnings
from typing import TYPE_CHECKING, Any, Iterator

import torch
from torch import Tensor

from ..frames import frames_above
from ..incident import Incident
from ..protocol import Comparisons
from .recorder import Inspector, Recorder
from .records import Op, values_in
from .reference import Replay, as_it_is, exact, plain
from .regions import is_autocasting
from .tensors import tensors_in
from .training import Watcher, parameters_of

if TYPE_CHECKING:
    from ..session import Session

TIMES_THE_PLAIN_ERROR = 10
SHARE_OF_SCALE = {torch.float64: 1e-6, torch.complex128: 1e-6, torch.float16: 0.05, torch.bfloat16: 0.1}
SHARE_IN_FLOAT32 = 0.01
"""Wide enough for TF32 and for kernels that approximate."""
GROSS = 0.25
MANY_RIGHT_ANSWERS = (
    "empty",
    "svd",
    "eig",
    "qr",
    "lstsq",
    "as_strided",
    "resize",
    "set_",
    "unique",
    "__get__",
)
NOT_COMPUTATION = (
    "__set__",
    "register_hook",
    "retain_grad",
    "requires_grad_",
    "size",
    "dim",
    "item",
    "detach",
)


def _distance(left: Tensor, right: Tensor) -> float:
    """The greatest difference; where the right side is not finite, nothing is expected."""
    left, right = exact(left.detach()), exact(right.detach())
    gap = (left - right).abs()[right.isfinite()]
    return float(gap.nan_to_num(nan=float("inf")).max()) if gap.numel() else 0.0


def _scale(tensor: Tensor) -> float:
    finite = exact(tensor.detach()).abs()
    finite = finite[finite.isfinite()]
    return float(finite.max()) if finite.numel() else 0.0


def _is_inexact(tensor: Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def error_of(actual: Tensor, same_dtype: Tensor, wide: Tensor, scale: float, share: float = 0.0) -> float:
    """How far `actual` is from float64, if that is a real disagreement; else 0."""
    if not _is_inexact(actual) or not actual.shape == same_dtype.shape == wide.shape:
        return 0.0
    error = _distance(actual, wide)
    share = max(share, SHARE_OF_SCALE.get(actual.dtype, SHARE_IN_FLOAT32))
    allowed = (
        TIMES_THE_PLAIN_ERROR * _distance(same_dtype, wide) + share * scale + torch.finfo(actual.dtype).tiny
    )
    return error if error > allowed else 0.0


@contextlib.contextmanager
def _no_trace_left() -> Iterator[None]:
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    # A replay is a mode, and the guard has turned those off.
    with torch.random.fork_rng(devices=devices), warnings.catch_warnings(), torch._C._EnableTorchFunction():
        warnings.simplefilter("ignore")
        yield


class Comparison(Inspector, Watcher):
    def __init__(self, recorder: Recorder, session: Session) -> None:
        self.recorder, self.session = recorder, session
        self.active = True
        self.counts = Comparisons(compared=0, skipped=0)
        self._update: Any = None

    def before(self, call: Any, form: str, args: Any, kwargs: Any) -> Any:
        name = getattr(call, "__name__", "")
        compiled, call = hasattr(call, "eager"), getattr(call, "eager", call)
        given = tensors_in((args, kwargs))
        if (
            not (form in ("torch", "layer") or compiled)
            or self.recorder.scope
            or name in NOT_COMPUTATION
            or any(word in name for word in MANY_RIGHT_ANSWERS)
            or not (given and (form != "torch" or any(map(_is_inexact, given))))
            or torch.autograd.forward_ad._current_level >= 0
        ):
            return None
        try:
            with _no_trace_left():
                state = torch.get_rng_state()
                same_dtype = Replay(plain).run(call, args, kwargs)
                if not same_dtype.outputs or not torch.equal(state, torch.get_rng_state()):
                    return None
                with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
                    wide = Replay(exact).run(call, args, kwargs)
                    gross = self._gross_error(call, args, kwargs, same_dtype, wide)
                same = Replay(as_it_is).run(call, args, kwargs) if wide.leaves and not compiled else None
        except Exception:  # no reference, so no verdict
            return None
        return same, same_dtype, wide, gross, [tensor.detach().clone() for tensor in given]

    def _gross_error(self, call: Any, args: Any, kwargs: Any, same_dtype: Replay, wide: Replay) -> float:
        """The error of a kernel that is wrong in its own dtype, unless rounding can explain it."""
        narrow, right = same_dtype.outputs[0], wide.outputs[0]
        if not _is_inexact(narrow) or narrow.shape != right.shape or right.dtype is narrow.dtype:
            return 0.0
        info = torch.finfo(narrow.dtype)
        error, scale = _distance(narrow, right), _scale(right)
        floor = 100 * info.eps * max(map(_scale, tensors_in((args, kwargs))))
        if error <= GROSS * scale + floor + info.tiny or not narrow.isfinite().all():
            return 0.0
        for sign in (1, -1):

            def nudged(tensor: Tensor, sign: int = sign) -> Tensor:
                wide = exact(tensor)
                return wide * (1 + sign * 4 * info.eps * torch.rand_like(wide)) if _is_inexact(wide) else wide

            if (
                _distance(Replay(nudged).run(call, args, kwargs).outputs[0], right)
                > error / TIMES_THE_PLAIN_ERROR
            ):
                return 0.0
        return error

    def after(self, op: Op, result: Any, noted: Any) -> None:
        outputs = tensors_in(result)
        if noted is None or len(outputs) != len(noted[2].outputs):
            self.counts["skipped"] += any(map(_is_inexact, outputs))
            return
        self.counts["compared"] += 1
        same, same_dtype, wide, gross, inputs = noted
        kept = list(zip(_tensor_inputs(op), inputs))
        floor = 0.01 * max((_scale(tensor) for tensor in inputs if _is_inexact(tensor)), default=0.0)
        share = SHARE_OF_SCALE[torch.bfloat16] if is_autocasting() else 0.0
        for index, output in enumerate(outputs):
            right = wide.outputs[index]
            if not _is_inexact(output):
                continue
            error = error_of(output, same_dtype.outputs[index], right, max(_scale(right), floor), share)
            if error or (gross and not index and not share):
                op.output = index
                self._found(op, "forward", error or gross, _scale(right), kept)
            if (
                same is not None
                and output.requires_grad
                and right.requires_grad
                and (output._base is not None or not output.is_leaf)
            ):
                given = (op, index, (same, same_dtype, wide), kept, share)
                output.register_hook(functools.partial(self.recorder.guard, self._check_gradient, *given))

    def _check_gradient(
        self, op: Op, index: int, replays: Any, kept: Any, share: float, gradient: Any
    ) -> None:
        if gradient is None or not self.active or gradient.is_sparse or not gradient.isfinite().all():
            return
        try:
            with _no_trace_left():
                found = [
                    torch.autograd.grad(
                        replay.outputs[index],
                        replay.leaves,
                        convert(gradient.detach()),
                        retain_graph=True,
                        allow_unused=True,
                    )
                    for replay, convert in zip(replays, (as_it_is, plain, exact))
                ]
        except RuntimeError:
            return
        triples = [
            triple for triple in zip(*found) if all(it is not None and not it.is_sparse for it in triple)
        ]
        for actual, same_dtype, wide in triples:
            error = error_of(actual, same_dtype, wide, max(_scale(wide), 0.1 * _scale(gradient)), share)
            if error:
                op.output, op.gradient = index, self.recorder.tensors.describe(gradient)
                op.gradient.kept = gradient.detach()
                self._found(op, "backward", error, _scale(wide), kept)

    def before_step(self, optimizer: Any) -> None:
        self._update = None
        if self.active and not isinstance(optimizer, torch.optim.LBFGS):
            with contextlib.suppress(Exception), _no_trace_left():
                before = [parameter.detach().clone() for parameter in parameters_of(optimizer)]
                self._update = (before, _stepped(optimizer, plain), _stepped(optimizer, exact))

    def after_step(self, optimizer: Any, op: Op) -> None:
        self.counts["skipped" if self._update is None else "compared"] += 1
        if self._update is None:
            return
        parameters = parameters_of(optimizer)
        kept = [(self.recorder.tensors.value_of(it), old) for it, old in zip(parameters, self._update[0])]
        for parameter, old, same_dtype, wide in zip(parameters, *self._update):
            change = _distance(old, wide)
            rounding = 2 * torch.finfo(parameter.dtype).eps * _scale(wide)
            error = error_of(parameter, same_dtype, wide, change, GROSS)
            if error > rounding:
                self._found(op, "optimizer", error, change, kept)

    def _found(self, op: Op, phase: str, error: float, scale: float, kept: Any) -> None:
        for value, content in kept:
            value.kept = content
        self.active = False
        message = f"a result differs from its float64 reference by {error:.3g}"
        incident = Incident.of("mismatch", "AssertionError", message, frames_above(sys._getframe()), phase)
        incident.fault = op
        incident.facts.update({"error": error, "scale": scale})
        self.session.stop(incident)


def _tensor_inputs(op: Op) -> list[Any]:
    return [value for value in values_in((op.args, op.kwargs)) if value.shape is not None]


def _stepped(optimizer: Any, convert: Any) -> list[Tensor]:
    """The parameters after one step of a plain copy of the optimizer."""
    duplicate = copy.deepcopy(optimizer)
    for group in duplicate.param_groups:
        group.update({key: False for key in ("fused", "foreach", "capturable") if key in group})
    for original, parameter in zip(parameters_of(optimizer), parameters_of(duplicate)):
        parameter.grad = None
        parameter.data = convert(parameter.data)
        parameter.grad = None if original.grad is None else convert(original.grad)
        state = duplicate.state.get(parameter, {})
        state.update({key: convert(it) for key, it in state.items() if isinstance(it, Tensor)})
    # Past the wrappers, so that the user's step hooks do not run for the copy.
    with torch.no_grad():
        inspect.unwrap(type(duplicate).step)(duplicate)
    return parameters_of(duplicate)
