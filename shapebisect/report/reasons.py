"""The words for each reason: a phrase for why a result falls short, a sentence for a remark."""

from collections.abc import Sequence

from shapebisect.model.reasons import (
    BudgetSpent,
    Defect,
    Event,
    Flaky,
    Inherent,
    NotAsShown,
    NothingFailsAlone,
    Passed,
    PassedAtFirst,
    Reason,
    Refusal,
    RunRefused,
    SourceTooLong,
    SurfacedLate,
)

MOST_NAMED = 3

_EVENTS = {
    Event.INTERRUPTED: "it was interrupted",
    Event.INTERRUPTED_UNVERIFIED: "it was interrupted, and the repro is not verified",
    Event.NO_EXCEPTION: "it ended without an exception",
    Event.LOST_A_PEER: (
        "it only lost, or waited for, another rank: reduce the folder that has the captures of all ranks"
    ),
    Event.SECOND_RUN_DIFFERS: "a second run of the script did not fail in the same way",
    Event.WINDOW_WIDENED: (
        "The cause lay further back than the usual window of ops, so the window was widened."
    ),
    Event.CAPTURED_SOURCE_NOT_RUN: (
        "no slice of the captured ops fails in the same way; --source runs the captured source"
    ),
    Event.CANNOT_CONFINE: (
        "no slice of its ops fails so, and edited code cannot be confined here; --source runs it anyway"
    ),
    Event.PASSES_UNRECORDED: (
        "A copy of the program ran to its end without the recorder. Recording may have caused this, "
        "unless it fails only now and then."
    ),
    Event.NEEDS_THE_PROJECT: "the reduced source still needs the project's own files",
    Event.ONLY_DEAD_CODE_REMOVED: (
        "only what never ran was removed, as any other edit would change what is compared"
    ),
    Event.SMALLER_ONLY_WHEN_WARM: "smaller repros failed in a warm interpreter, but not in a fresh one",
    Event.ONLY_WHEN_WARM: "what failed in a warm interpreter does not fail in a fresh one",
    Event.STOPPED_BY_A_DEFECT: "an error of its own stopped shapebisect",
}


def worded(reason: Reason | None) -> str:
    match reason:
        case None:
            return ""
        case Event():
            return _EVENTS[reason]
        case Inherent(words):
            return words
        case NothingFailsAlone(""):
            return "neither a slice of its ops nor its source, run alone, fails in the same way"
        case NothingFailsAlone():
            return f"{reason.untraced}, and no copy of its source, run alone, fails in the same way"
        case BudgetSpent(seconds):
            return f"the budget of {seconds:g} s was spent"
        case SourceTooLong(most_lines):
            return f"its source is past the limit of {most_lines:,} lines in use"
        case RunRefused():
            return _run_refused(reason)
        case Flaky(failures, runs):
            return f"The repro is flaky: it failed in {failures} of {runs} fresh runs."
        case PassedAtFirst(times):
            return f"The script passed {times} {'time' if times == 1 else 'times'} before it failed."
        case NotAsShown(error, message):
            return f"The run did not give the error that the text shows, which is {error}: {message}"
        case SurfacedLate(error, message):
            return (
                "A device reports a bad index only at some later op. Given the same indices, the op at "
                f"fault raises at once on the CPU, with {error}: {message}"
            )
        case Passed():
            return _passed(reason)
        case Defect(doing, where):
            return f"shapebisect itself failed while {doing} ({where}), so this result is incomplete."


def some_of(names: Sequence[str]) -> str:
    named = ", ".join(names[:MOST_NAMED])
    return f"{named} and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else named


def _run_refused(reason: RunRefused) -> str:
    needed = f"the script must run again {reason.purpose}"
    match reason.refusal:
        case Refusal.ONLY_A_CAPTURE:
            return f"{needed}: use `shapebisect reduce` on the script itself"
        case Refusal.TOO_MANY_RUNS:
            return f"{needed}, and --max-runs does not allow that"
        case Refusal.IT_WRITES:
            return f"{needed}, but it wrote {some_of(reason.written)}; allow that with --max-runs 3"


def _passed(reason: Passed) -> str:
    ran = f"It ran to its end {reason.runs} times." if reason.runs > 1 else "It ran to its end."
    if reason.compared_steps:
        return f"{ran} {_comparisons(reason)}"
    if reason.runs > 1:
        return ran
    return f"{ran} If it fails only now and then, try --attempts; if its results are wrong, --compare."


def _comparisons(reason: Passed) -> str:
    steps = "step" if reason.compared_steps == 1 else f"{reason.compared_steps} steps"
    counts = f"{reason.compared:,} compared, {reason.skipped:,} skipped"
    if not reason.compared:
        return f"No op of its first {steps} could be compared ({counts}), so its results are not checked."
    return f"In its first {steps}, no op disagreed with the reference ({counts})."
