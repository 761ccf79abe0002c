"""Takes the values of secret variables and arguments out of a repro that fails without them."""

import contextlib
from dataclasses import replace

from shapebisect.failures import kind_of
from shapebisect.model.argument import Arg
from shapebisect.pipeline.job import Found, Job, Repro
from shapebisect.reduce.trials import OutOfTime, Trials
from shapebisect.report.secrets import without_secret_values


def without_secrets(job: Job, found: Found, trials: Trials) -> Found:
    def hidden(text: str) -> str:
        return without_secret_values(text, job.launch.args)

    def hidden_argument(argument: Arg) -> Arg:
        return hidden(argument) if isinstance(argument, str) else argument

    repro, failure = found.repro, found.capture.failure
    if repro is None or hidden(repro.program.source) == repro.program.source:
        return found
    if repro.graph is None:
        repro = replace(repro, program=replace(repro.program, source=hidden(repro.program.source)))
    else:
        ops = tuple(op.transformed(hidden_argument) for op in repro.graph.ops)
        repro = Repro.of(replace(repro.graph, ops=ops))
    capture = replace(found.capture, failure=replace(failure, message=hidden(failure.message)))
    with contextlib.suppress(OutOfTime):
        if kind_of(capture).matches(trials.run(repro.program)):
            return replace(found, capture=capture, repro=repro, start=None)
    return found
