"""Passes that replace an expression: by a constructor of the value that it had, or by a part of it."""

import difflib
from collections.abc import Iterator

import libcst as cst

from shapebisect.reduce.source.draft import Draft, is_constant, is_seeding, weight
from shapebisect.reduce.source.observe import Observation, Observed
from shapebisect.reduce.source.problem import SourceProblem
from shapebisect.syntax.tree import (
    Change,
    Changes,
    Node,
    assigned,
    callee,
    children,
    code,
    dotted,
    fill,
    find,
    is_import,
    operands,
    walk,
)

_MOST_PARTS = 4


def stand_ins(draft: Draft, seen: Observation, node: Node) -> list[cst.BaseExpression]:
    """Expressions for the node's value that need no local variable, plainest first."""
    value = seen.values.get(node)
    if value is None:
        return []
    forms = {code(form): form for fidelity in range(3) if (form := value.constructor(fidelity))}
    if (
        not forms
        and (producer := seen.producer(node, draft.scopes))
        and all(variable.owner is draft.module for variable in draft.scopes.free(producer, walk(producer)))
    ):
        return [producer.deep_clone()]
    return list(forms.values())


def fold_scalars(problem: SourceProblem) -> None:
    """Write out the numbers, strings and flags that never changed, which cuts configuration loose."""
    seen, frozen = problem.observe(), problem.frozen()
    folds: dict[Node, Change] = {}
    for node, value in seen.values.items():
        if (
            value.kind == "scalar"
            and not value.varied
            and node not in frozen
            and _is_replaceable(problem.best, node)
        ):
            named = isinstance(node, cst.Name | cst.Attribute | cst.Subscript | cst.BinaryOperation)
            if (
                named
                and not find(node, cst.Call)
                and not _is_state(problem.best, node)
                and (literal := value.constructor(2))
            ):
                folds[node] = literal
    scopes = problem.best.scopes
    outermost = [node for node in folds if not any(outer in folds for outer in scopes.ancestors(node))]
    problem.attempt(problem.best.edited({node: folds[node] for node in outermost}))


def _is_state(draft: Draft, node: Node) -> bool:
    """Whether a name is assigned in several places, so that another edit may change its value."""
    return node in draft.scopes.of and len(draft.scopes.of[node].bindings) > 1


def _is_replaceable(draft: Draft, node: Node) -> bool:
    scopes = draft.scopes
    if not isinstance(node, cst.BaseExpression) or node in scopes.stored or is_constant(node):
        return False
    if isinstance(node, cst.StarredElement) or (isinstance(node, cst.Name) and node not in scopes.of):
        return False
    statement = scopes.statement(node)
    in_text = any(isinstance(outer, cst.FormattedString) for outer in scopes.ancestors(node))
    return not (in_text or is_import(statement) or is_seeding(statement) or scopes.is_static(node))


def simplify_expressions(problem: SourceProblem) -> None:
    """From the failure backwards, since each cut makes all that only it used go away."""
    seen, best = problem.observe(), problem.best
    finished: dict[Node, int] = {}
    nodes = [node for node in best.scopes.parent if _is_replaceable(best, node)]
    for node in nodes:
        statement = best.scopes.statement(node)
        finished[statement] = max(
            finished.get(statement, 0), seen.values[node].first if node in seen.values else 0
        )
    nodes.sort(key=lambda node: -finished[best.scopes.statement(node)])

    def edits(node: Node) -> Iterator[Changes]:
        return ({node: new} for new in _replacements(problem.best, seen, node) if weight(new) < weight(node))

    problem.each(nodes, edits)


def _replacements(draft: Draft, seen: Observation, node: Node) -> Iterator[cst.BaseExpression]:
    scopes, value = draft.scopes, seen.values.get(node)
    parent = scopes.parent[node]
    parts = [
        part
        for part in _parts(node, 4 if value else 2)
        if not scopes.is_static(part)
        and not any(scopes.within(v.owner, node) for v in scopes.free(part, walk(part)))
    ]
    if isinstance(parent, cst.Call) and parent.func is node:
        if value and value.type == "function":
            yield from stand_ins(draft, seen, node)
        if isinstance(node, cst.Call):
            yield from parts[:1]
    elif value is None or isinstance(parent, cst.Expr):
        # It raised, or is there for its effect, or was not watched: a part that does the same may be enough.
        unfinished = [part for part in parts if value or part not in seen.values]
        yield from (part for part in unfinished if node not in seen.watched or not isinstance(part, cst.Name))
    else:
        alike = [part for part in parts if part in seen.values and _can_stand_for(seen.values[part], value)]
        alike.sort(key=lambda part: (seen.values[part].shape != value.shape, weight(part)))
        # Inside a model, passing the input on keeps more of the story than a new tensor does.
        same = [part for part in alike[:1] if value.grad and seen.values[part].shape == value.shape]
        yield from same
        if _may_be_constant(draft, node, value):
            # Where a gradient flows, it is mostly the graph that matters and not the values.
            plain = value.grad and "float(" not in "".join(value.forms)
            yield from stand_ins(draft, seen, node)[: 1 if plain else 3]
        if value.kind == "scalar" and value.varied:
            yield from _counters(draft, node)
        for part in alike[len(same) : _MOST_PARTS]:
            yield fill("{}.sum()", part) if value.shape == [] and seen.values[part].shape != [] else part
        # A subclass can fail as a scalar for one reason, and with an axis for another, in the same words.
        if callee(node) == "sum" and value.kind == "tensor" and value.type in ("Tensor", "Parameter"):
            yield from operands(node)[:1]


def _counters(draft: Draft, node: Node) -> Iterator[cst.Name]:
    """A number that differs from item to item of a dataset may as well be the item's index."""
    function = draft.scopes.scope[node]
    if isinstance(function, cst.FunctionDef) and function.name.value == "__getitem__":
        yield from (cst.Name(parameter.name.value) for parameter in function.params.params[1:2])


def _may_be_constant(draft: Draft, node: Node, value: Observed) -> bool:
    """A tensor's name is replaced where it is assigned, so that the repro keeps the name."""
    pair = assigned(draft.scopes.statement(node))
    parts = [*walk(node), *(pair[:1] if pair and pair[1] is node else ())]
    # What is carried from one call to the next is often the cause, which a constant would only mimic.
    carried = value.kind == "tensor" or value.type in ("list", "tuple")
    if carried and any(part in draft.state for part in parts):
        return False
    # Nor would a constant show what a hook or a `backward` of the user's gets wrong.
    function = draft.scopes.scope[node]
    if carried and (
        isinstance(function, cst.Lambda) or dotted(getattr(function, "name", None)) == "backward"
    ):
        return False
    return value.kind == "scalar" or not isinstance(node, cst.Name)


def _parts(node: Node, depth: int) -> Iterator[cst.BaseExpression]:
    for part in operands(node):
        yield part
        if depth > 1:
            yield from _parts(part, depth - 1)


def _can_stand_for(part: Observed, whole: Observed) -> bool:
    if whole.kind == "tensor":
        return part.kind == "tensor" and (part.grad or not whole.grad)
    # Any module, loader or wrapper may do for the one that holds it.
    return part.type == whole.type or (not whole.forms and not part.forms and part.kind != "scalar")


def drop_arguments(problem: SourceProblem) -> None:
    """Arguments, items, decorators and unused parameters. A class without its base would lack more."""
    best = problem.best
    holders = (
        cst.Call | cst.List | cst.Tuple | cst.Set | cst.Dict | cst.FunctionDef | cst.ClassDef | cst.Subscript
    )
    nodes = [
        node for node in best.scopes.parent if isinstance(node, holders) and node not in best.scopes.stored
    ]
    nodes = [node for node in nodes if not is_seeding(best.scopes.statement(node))]
    # Innermost first, by items: an edit renews the nodes around it, but not those beside it.
    for holder in nodes:
        problem.each([holder], lambda node: _bulk_cuts(problem, node))
    items = [
        node
        for node in problem.best.scopes.parent
        if isinstance(
            node,
            cst.Arg | cst.BaseElement | cst.DictElement | cst.Decorator | cst.Param | cst.SubscriptElement,
        )
        if node not in problem.best.scopes.stored and not is_seeding(problem.best.scopes.statement(node))
    ]
    problem.each(items, lambda item: _item_cuts(problem.best, item))


def _bulk_cuts(problem: SourceProblem, node: Node) -> Iterator[Changes]:
    if isinstance(node, cst.Call) and callee(node) == "Sequential":
        # A container of one layer is that layer.
        layers = [inner for inner in find(problem.best.module, cst.Call) if callee(inner)[:1].isupper()]
        spread = any(argument.star for argument in node.args)
        parts = [one for one in layers if one is not node] if spread else [one.value for one in node.args]
        yield from ({node: part.deep_clone()} for part in parts[: 2 * _MOST_PARTS])
    elif isinstance(node, cst.Dict) and len(node.elements) > 1:
        # The key that is most like a missing one is what the reader needs to see.
        message = problem.same.kind.failure.message

        def likeness(item: Node) -> float:
            return difflib.SequenceMatcher(None, code(children(item)[0]), message).ratio()

        yield dict.fromkeys(sorted(node.elements, key=likeness)[:-1])
    elif isinstance(node, cst.List | cst.Tuple | cst.Set) and len(node.elements) > 3:
        count = len(node.elements)
        for kept in (slice(1), slice(-1, None), slice(count // 2), slice(count // 2, None)):
            yield {item: None for item in node.elements if item not in node.elements[kept]}
    elif isinstance(node, cst.Call) and len(keywords := [arg for arg in node.args if arg.keyword]) > 2:
        yield dict.fromkeys(keywords)


def _item_cuts(draft: Draft, item: Node) -> Iterator[Changes]:
    holder = draft.scopes.parent[item]
    if isinstance(item, cst.Arg) and item.star == "*" and isinstance(item.value, cst.Tuple | cst.List):
        yield {item: [cst.Arg(element.value) for element in item.value.elements]}
    if isinstance(item, cst.Param):
        yield from _without_parameter(draft, item)
    elif isinstance(item, cst.Arg) and isinstance(holder, cst.Call):
        # A first argument is what the call works on, unless it is one of a row of sizes or layers.
        in_a_row = len(holder.args) > 1 and isinstance(item.value, cst.Call | cst.Integer)
        optional = item.keyword or item is not holder.args[0] or in_a_row
        # Leaving this one out brings a warning, and means the other kind of checkpoint.
        if optional and dotted(item.keyword) != "use_reentrant":
            yield {item: None}
    elif isinstance(item, cst.Decorator):
        if dotted(children(item)[0]) != "staticmethod":
            yield {item: None}
    elif len(getattr(holder, "elements", getattr(holder, "slice", ()))) > 1:
        yield {item: None}


def _without_parameter(draft: Draft, parameter: cst.Param) -> Iterator[Changes]:
    scopes = draft.scopes
    function = scopes.scope[parameter]
    if not isinstance(function, cst.FunctionDef) or scopes.of[parameter.name].reads:
        return
    owner, positional = scopes.scope[function], list(function.params.params)
    if isinstance(owner, cst.ClassDef):
        if parameter in positional[:1]:
            return
        positional = positional[1:]
    names = {function.name.value}
    if isinstance(owner, cst.ClassDef) and function.name.value == "__init__":
        names = {owner.name.value}
    elif isinstance(owner, cst.ClassDef) and function.name.value in ("forward", "__call__"):
        pairs = filter(None, map(assigned, draft.statements))
        names |= {dotted(name).rpartition(".")[2] for name, made in pairs if callee(made) == owner.name.value}
    changes: dict[Node, Change] = {parameter: None}
    for call in find(draft.module, cst.Call):
        if callee(call) in names:
            unnamed = [arg for arg in call.args if not arg.keyword]
            changes.update(
                {arg: None for arg, own in zip(unnamed, positional, strict=False) if own is parameter}
            )
            changes.update({arg: None for arg in call.args if dotted(arg.keyword) == parameter.name.value})
    yield changes
