"""Smaller versions of a lifted definition. Text in, text out; the caller runs them."""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import takewhile

import libcst as cst

from shapebisect.syntax import tidy
from shapebisect.syntax.scopes import Scopes
from shapebisect.syntax.tree import (
    Change,
    Changes,
    Definition,
    Line,
    Node,
    assigned,
    block,
    callee,
    code,
    dotted,
    fill,
    find,
    is_import,
    operands,
    replace,
    small,
    text,
    walk,
)
from shapebisect.syntax.unused import without_unused

_RECEIVERS = ("self", "ctx")
_COMPUTED = cst.Call | cst.BinaryOperation | cst.UnaryOperation | cst.IfExp | cst.Subscript | cst.Attribute


def smaller_definitions(source: str, keep: Collection[str]) -> Iterator[str]:
    """Each is one cut, with whatever that leaves unused; the shortest comes first."""
    module = tidy.parse(source)
    if module is None:
        return
    scopes = Scopes(module)
    is_kept = _keeper(keep)
    kept = [statement for statement in find(module, Line) if is_kept(statement)]
    roots = {name.value for name in map(_defined, module.body) if name and not scopes.of[name].reads}
    roots &= {name.value for one in module.body if isinstance(one, Definition) and (name := one.name)}
    roots |= {name.value for name in map(_defined, module.body[-1:]) if name}

    def spare(statement: Node) -> bool:
        return statement in kept or dotted(_defined(statement)) in roots

    undefined = _undefined(scopes)
    versions: dict[str, None] = {}
    for changes in _cuts(scopes, spare):
        try:
            edited = without_unused(replace(module, changes), spare)
        except cst.CSTValidationError:
            continue
        after = Scopes(edited)
        if all(statement in after for statement in kept) and _undefined(after) <= undefined:
            versions[text(edited)] = None
    yield from sorted((version for version in versions if len(version) < len(source)), key=len)


def without_parameter(source: str, index: int) -> str | None:
    """The Function without one argument of `.apply`, which its `forward` must no longer use."""
    found = _function(source)
    if found is None:
        return None
    scopes, methods = found
    parameters = list(methods["forward"].params.params)[0 if "setup_context" in methods else 1 :]
    if not 0 <= index < len(parameters) or scopes.of[parameters[index].name].reads:
        return None
    changes: dict[Node, Change] = {parameters[index]: None}
    for result in _returned(scopes, methods["backward"]):
        if not isinstance(result, cst.Tuple) or len(result.elements) < 2:
            return None
        left = [element for position, element in enumerate(result.elements) if position != index]
        changes[result] = left[0].value if len(left) == 1 else result.with_changes(elements=left)
    for node in find(methods["backward"], cst.Subscript):
        if dotted(node.value).endswith(".needs_input_grad"):
            for number in find(node, cst.Integer):
                if number.evaluated_value == index:
                    changes[node] = cst.Name("False")
                changes[number] = cst.Integer(str(number.evaluated_value - (number.evaluated_value > index)))
    for statement in block(methods.get("setup_context")):
        target, value = assigned(statement) or (None, None)
        if (
            isinstance(target, cst.Tuple)
            and dotted(value) == methods["setup_context"].params.params[1].name.value
        ):
            changes.update(dict.fromkeys(target.elements[index : index + 1]))
    edited = replace(scopes.module, changes)
    return text(edited) if _undefined(Scopes(edited)) <= _undefined(scopes) else None


def with_returned_gradient(source: str, index: int, template: str) -> str | None:
    """The Function with `template`, such as `({}).t()`, around an argument's returned gradient."""
    found = _function(source)
    if found is None:
        return None
    scopes, methods = found
    changes: dict[Node, Change] = {}
    for result in _returned(scopes, methods["backward"]):
        gradients = (
            [element.value for element in result.elements] if isinstance(result, cst.Tuple) else [result]
        )
        if 0 <= index < len(gradients) and dotted(gradients[index]) != "None":
            changes[gradients[index]] = fill(template, gradients[index].deep_clone())
    return text(replace(scopes.module, changes)) if changes else None


def _function(source: str) -> tuple[Scopes, dict[str, cst.FunctionDef]] | None:
    module = tidy.parse(source)
    for definition in reversed(block(module)):
        methods = {one.name.value: one for one in block(definition) if isinstance(one, cst.FunctionDef)}
        if module is not None and {"forward", "backward"} <= set(methods):
            return Scopes(module), methods
    return None


def _returned(scopes: Scopes, function: cst.FunctionDef) -> list[cst.BaseExpression]:
    return [
        node.value for node in find(function, cst.Return) if node.value and scopes.scope[node] is function
    ]


def _keeper(keep: Collection[str]) -> Callable[[Node], bool]:
    """A kept text may still have its comment, or be one line of a statement of several."""
    texts = {re.sub(r"\s", "", re.sub(r"\s#[^'\"]*$", "", row)).rstrip(",") for row in keep} - {""}

    def is_kept(statement: Node) -> bool:
        own = re.sub(r"\s", "", code(statement))
        return own in texts or any(row in own and tidy.parse(row) is None for row in texts)

    return is_kept


def _defined(statement: Node) -> cst.Name | None:
    name = statement.name if isinstance(statement, Definition) else (assigned(statement) or [None])[0]
    return name if isinstance(name, cst.Name) else None


def _undefined(scopes: Scopes) -> set[str]:
    return {variable.name for variable in scopes.variables.values() if variable.undefined}


def _cuts(scopes: Scopes, spare: Callable[[Node], bool]) -> Iterator[Changes]:
    yield {}
    yield from _saved_tensors(scopes)
    for node in scopes.parent:
        if isinstance(node, cst.BaseStatement) and not spare(node) and not is_import(node):
            yield from _statement_cuts(scopes, node)
        elif isinstance(node, cst.Decorator) and dotted(node.decorator) != "staticmethod":
            if "script" not in code(node):
                yield {node: None}
        elif isinstance(node, cst.Arg) and node.keyword:
            yield {node: None}
        elif isinstance(node, cst.Return) and isinstance(node.value, cst.Tuple):
            yield from ({element.value: cst.Name("None")} for element in node.value.elements)
        elif isinstance(node, cst.Return) and node.value in scopes.of:
            # Returning an earlier parameter may leave a later one unused.
            parameters = [part.name.value for part in find(scopes.scope[node], cst.Param)]
            earlier = takewhile(dotted(node.value).__ne__, parameters)
            yield from ({node.value: cst.Name(name)} for name in earlier if name not in _RECEIVERS)
        elif isinstance(node, _COMPUTED) and node not in scopes.stored and not _is_callee(scopes, node):
            yield from ({node: part} for part in _parts(scopes, node))


def _statement_cuts(scopes: Scopes, statement: cst.BaseStatement) -> Iterator[Changes]:
    essential = isinstance(statement, cst.FunctionDef) and statement.name.value in ("forward", "backward")
    if not essential and not isinstance(small(statement), cst.Return):
        yield {statement: None}
    if isinstance(statement, cst.If | cst.With | cst.Try | cst.For) and not isinstance(
        scopes.parent[statement], cst.If
    ):
        yield {statement: block(statement)}
        if isinstance(otherwise := getattr(statement, "orelse", None), cst.Else | cst.If):
            yield {statement: [otherwise] if isinstance(otherwise, cst.If) else block(otherwise)}
    target, value = assigned(statement) or (None, None)
    if target in scopes.of and value is not None and len((variable := scopes.of[target]).bindings) == 1:
        trivial = isinstance(value, cst.Name | cst.BaseNumber)
        if not isinstance(variable.owner, cst.ClassDef) and (trivial or len(variable.reads) == 1):
            yield {statement: None, **{read: value.deep_clone() for read in variable.reads}}


def _is_callee(scopes: Scopes, node: Node) -> bool:
    return getattr(scopes.parent[node], "func", None) is node or scopes.is_static(node)


def _parts(scopes: Scopes, node: Node) -> list[Node]:
    """Its operands, and the variables further in. The first parameter of a method is no value to pass on."""
    if isinstance(scopes.parent[node], cst.Expr):
        return []
    inner = [*operands(node), *(name for name in walk(node) if name in scopes.of)]
    return [
        part
        for part in dict.fromkeys(inner)
        if not _is_callee(scopes, part)
        and dotted(part) not in _RECEIVERS
        and not isinstance(part, cst.BaseNumber)
    ]


def _saved_tensors(scopes: Scopes) -> Iterator[Changes]:
    """A saved tensor is saved in one statement and unpacked in another, and can only go from both."""
    for save in (call for call in find(scopes.module, cst.Call) if callee(call) == "save_for_backward"):
        for target, value in filter(None, map(assigned, find(scopes.module, Line))):
            unpacks = dotted(value).endswith(".saved_tensors") and isinstance(target, cst.Tuple)
            if unpacks and isinstance(target, cst.Tuple) and len(target.elements) == len(save.args) > 1:
                for argument, element in zip(save.args, target.elements, strict=True):
                    left = [other for other in target.elements if other is not element]
                    parens = {"lpar": [cst.LeftParen()], "rpar": [cst.RightParen()]} if len(left) == 1 else {}
                    yield {argument: None, target: target.with_changes(elements=left, **parens)}
