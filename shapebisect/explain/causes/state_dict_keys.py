import ast
from collections.abc import Iterator
from difflib import get_close_matches

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.spots import Spot
from shapebisect.model.report import Blame

_BLAME = Blame("user", "the state dict's keys are not the model's")
_WRAPPERS = {"module.": ("DataParallel", "DistributedDataParallel"), "_orig_mod.": ("compile",)}
_HOLD_WEIGHTS = ("model", "state_dict", "model_state_dict", "model_state", "weights", "net")


@cause("state-dict-keys")
def state_dict_keys(case: Case) -> Iterator[Diagnosis]:
    """A state dict's keys have a prefix that the model's lack, or lack one, or it is a whole checkpoint.

    Example:
        trained = nn.DataParallel(nn.Linear(3, 2))
        saved = trained.state_dict()
        nn.Linear(3, 2).load_state_dict(saved)

    Silent on:
        nn.Linear(3, 2).load_state_dict(nn.Linear(3, 4).state_dict())
    """
    missing, unexpected = case.symptoms.missing_keys, case.symptoms.unexpected_keys
    if not missing and not unexpected:
        return
    load = case.code.call(case.raised_at)
    given = (
        load.part(load.node.args[0]) if load and load.callee == "load_state_dict" and load.node.args else None
    )
    if prefix := _prefix(unexpected, missing):
        yield from _saved_from_a_wrapper(case, prefix)
        says = f"each key of the state dict has the prefix {prefix!r}; without it, they match the model's"
        yield _at_load(
            case, says, given, f"{{key.removeprefix({prefix!r}): value for key, value in <given>.items()}}"
        )
    elif prefix := _prefix(missing, unexpected):
        says = f"each key of the model has the prefix {prefix!r}, which the state dict's keys lack"
        yield _at_load(case, says, given, f"{{{prefix!r} + key: value for key, value in <given>.items()}}")
    elif inner := [key for key in _HOLD_WEIGHTS if key in unexpected]:
        says = f"this is a whole checkpoint, with {_some(unexpected)}; the weights are in {inner[0]!r}"
        yield _at_load(case, says, given, f"<given>[{inner[0]!r}]")
    else:
        yield Diagnosis(case.raised_at, _difference(missing, unexpected), _BLAME)


def _prefix(longer: list[str], shorter: list[str]) -> str:
    """The prefix with which each of the shorter keys is one of the longer."""
    if not shorter:
        return ""
    prefixes = (key.removesuffix(shorter[0]) for key in longer if key.endswith("." + shorter[0]))
    return next((it for it in prefixes if {it + key for key in shorter} <= set(longer)), "")


def _at_load(case: Case, says: str, given: Spot[ast.expr] | None, template: str) -> Diagnosis:
    """In the template, `<given>` stands for the state dict as it is given."""
    if given is None:
        return Diagnosis(case.raised_at, says, _BLAME)
    text = template.replace("<given>", given.atom)
    return Diagnosis(given.place, says, _BLAME, edit=given.become(text, "every weight is loaded"))


def _saved_from_a_wrapper(case: Case, prefix: str) -> Iterator[Diagnosis]:
    wraps = case.code.calls(*_WRAPPERS.get(prefix, ()))
    wrapped = {
        it.part(it.statement.node.targets[0]).text: it
        for it in wraps
        if isinstance(it.statement.node, ast.Assign)
    }
    for call in case.code.calls("state_dict"):
        owner = call.part(call.node.func.value) if isinstance(call.node.func, ast.Attribute) else None
        if owner is not None and owner.text in wrapped:
            wrap, inner = wrapped[owner.text], f"{owner.text}.{prefix[:-1]}"
            says = f"saves the state of a `{wrap.callee}` wrapper, which gives each key the prefix {prefix!r}"
            edit = owner.become(
                inner, "the checkpoint holds the plain model's keys; those saved before keep the prefix"
            )
            yield Diagnosis(
                call.place, says, _BLAME, also=(Mention(wrap.place, "wraps the model"),), edit=edit
            )


def _difference(missing: list[str], unexpected: list[str]) -> str:
    parts = [f"the state dict lacks {_some(missing)}"] if missing else []
    if unexpected:
        parts.append(f"the model has no {_some(unexpected)}")
    if missing and (near := get_close_matches(missing[0], unexpected, 1)):
        parts.append(f"{near[0]!r} may have been renamed to {missing[0]!r}")
    return "; ".join(parts)


def _some(keys: list[str]) -> str:
    named = ", ".join(map(repr, keys[:3]))
    return f"{named} and {len(keys) - 3:,} more" if len(keys) > 3 else named
