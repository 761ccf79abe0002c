import ast
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.spots import Spot
from shapebisect.explain.variants import passing
from shapebisect.facts.source import is_misspelled_constructor
from shapebisect.model.edit import Edit
from shapebisect.model.report import Blame


@cause("missing-name")
def missing_name(case: Case) -> Iterator[Diagnosis]:
    """Your code asks for a key, an attribute or a name that does not exist.

    Example:
        FIELD = "lable"
        sample = {"image": torch.ones(3), "label": 4}
        sample[FIELD]

    Silent on:
        states = torch.ones(3), torch.ones(3)
        states.size(0)
    """
    missing, at = case.capture.missing, case.raised_at
    if missing is None or at is None or case.symptoms.wrong_kind_of_object:
        return
    if case.symptoms.object_without_attribute == "collections.OrderedDict":  # most likely a state dict
        return
    why = f"there is no {missing.kind} {missing.wanted!r}"
    if missing.kind == "attribute" and (setter := _setter_from_outside(case, missing.wanted)):
        blame = Blame("unclear", "your code sets the attribute, and this object never got it or has lost it")
        yield Diagnosis(at, why, blame, also=(Mention(setter.place, "sets it, on this or another object"),))
        return
    if missing.kind == "attribute" and (setter := _setter_that_never_ran(case, missing.wanted)):
        if is_misspelled_constructor(getattr(setter.scope.node, "name", "")):
            return
        blame = Blame("user", "your code reads an attribute that it has not set")
        says = f"sets `{missing.wanted}`, and had not run for this object when {at} read it"
        yield Diagnosis(at, why, blame, also=(Mention(setter.place, says),))
        return
    if missing.nearest:
        why += f"; the nearest that exists is {missing.nearest!r}"
    elif missing.present:
        why += f"; it has {', '.join(map(repr, missing.present))}"
    blame = Blame("user", f"the {missing.kind} that your code asks for does not exist")
    findings = (
        ("No tensor op failed: this is an ordinary Python error.",) if case.failure.phase == "python" else ()
    )
    diagnosis = Diagnosis(at, why, blame, findings=findings)
    statement = case.code.statement(at)
    spelled = [it for it in statement.find(ast.expr) if _spells(it, missing.wanted)] if statement else []
    if spelled or (missing.kind == "name" and not case.traceback.last_package):
        edit = _respelled(spelled[0], missing.wanted, missing.nearest) if spelled else None
        yield replace(diagnosis, edit=edit, passing=passing(case, "name"))
        return
    literals = [it for it in case.code.find(ast.Constant, missing.wanted) if _spells(it, missing.wanted)]
    for literal in literals[:2]:
        yield replace(
            diagnosis,
            at=literal.place,
            says=f"names {missing.wanted!r}, but {why}",
            also=(Mention(at, f"looks {missing.wanted!r} up"),),
            edit=_respelled(literal, missing.wanted, missing.nearest),
            passing=passing(case, "name"),
        )
    if not literals and not case.traceback.last_package:
        yield diagnosis


def _setter_from_outside(case: Case, name: str) -> Spot[ast.Attribute] | None:
    """A tag such as `weight.decays = False`. Its name is then no misspelling."""
    stores = (it for it in case.code.find(ast.Attribute, name) if isinstance(it.node.ctx, ast.Store))
    return next((it for it in stores if it.node.attr == name and not it.text.startswith("self.")), None)


def _setter_that_never_ran(case: Case, name: str) -> Spot[ast.Attribute] | None:
    """In the object's own class: under an `if`, further down, or in a method that was not called."""
    kinds = case.code.find(ast.ClassDef, name)
    stores = [
        it
        for kind in kinds
        if kind.node.name == case.symptoms.object_without_attribute
        for it in kind.find(ast.Attribute)
    ]
    return next(
        (it for it in stores if it.text == f"self.{name}" and isinstance(it.node.ctx, ast.Store)), None
    )


def _spells(spot: Spot[ast.expr], name: str) -> bool:
    match spot.node:
        case ast.Constant(value=written) | ast.Name(id=written) | ast.Attribute(attr=written):
            return written == name
    return False


def _respelled(spot: Spot[ast.expr], wanted: str, nearest: str) -> Edit | None:
    head, found, tail = spot.text.rpartition(wanted)
    return spot.become(head + nearest + tail, f"it reads `{nearest}`") if nearest and found else None
