"""What an expression may have been computed from, by the text alone.

Arrays, lists and data frames leave no record, so this is the only way back through a dataset.
"""

import ast
from collections.abc import Iterator

from shapebisect.facts.origins.bindings import Bindings, argument_for, default_of, parameters_of
from shapebisect.facts.source import last_name, own_nodes

MOST_EXPRESSIONS = 80
_ADDS_TO = ("append", "extend")


def sources_of(start: ast.AST, bindings: Bindings) -> list[ast.AST]:
    """Whole expressions, the nearest first."""
    found = [start]
    for expression in found:
        for node in _data_in(expression):
            found += [it for it in _set_from(node, bindings) if it not in found]
        if len(found) > MOST_EXPRESSIONS:
            break
    return found


def _data_in(expression: ast.AST) -> Iterator[ast.AST]:
    """An index only chooses among the data, and does not make it."""
    yield expression
    if isinstance(expression, ast.FunctionDef):
        return
    for child in ast.iter_child_nodes(expression):
        is_index = isinstance(expression, ast.Subscript) and child is expression.slice
        if not is_index or any(isinstance(it, ast.Slice) for it in ast.walk(child)):
            yield from _data_in(child)


def _set_from(node: ast.AST, bindings: Bindings) -> Iterator[ast.AST]:
    index = bindings.index
    if isinstance(node, ast.Name) and node.id != "self":
        scopes = (it for it in index.ancestors(node) if isinstance(it, ast.FunctionDef | ast.Module))
        scope = next((it for it in scopes if bindings.is_local(node.id, it)), None)
        if scope is not None:
            yield from _values_of(node, scope, bindings)
    elif isinstance(node, ast.Attribute) and last_name(node.value) == "self":
        owner = next((it for it in index.ancestors(node) if isinstance(it, ast.ClassDef)), None)
        for method in owner.body if owner else ():
            yield from (it.value for it in bindings.table(method).get(f"self.{node.attr}", ()) if it.value)
    elif isinstance(node, ast.Call):
        name = last_name(node)
        for tree in dict.fromkeys([*index.trees_with(f"def {name}("), *index.trees_with(f"class {name}")]):
            for definition in ast.walk(tree):
                if isinstance(definition, ast.FunctionDef | ast.ClassDef) and definition.name == name:
                    yield from _given_by(definition)


def _given_by(definition: ast.AST) -> Iterator[ast.AST]:
    """What a function returns, or a dataset's items. A function that returns nothing stands for its None."""
    inside = list(own_nodes(definition))
    given: list[ast.AST] = [
        it.value for it in inside if isinstance(it, ast.Return | ast.Yield) and it.value is not None
    ]
    if isinstance(definition, ast.FunctionDef):
        yield from given or [definition]
    for method in inside:
        if isinstance(method, ast.FunctionDef) and method.name in ("__getitem__", "__iter__", "__len__"):
            yield from (it for it in _given_by(method) if method.name != "__len__" or it is method)


def _values_of(name: ast.Name, scope: ast.AST, bindings: Bindings) -> Iterator[ast.AST]:
    is_own = bindings.index.function_of(name) is scope
    above = bindings.reaching(name.id, scope, name if is_own else None)[0]
    for binding in above:
        if binding.kind == "discarded" and isinstance(binding.value, ast.Call):
            if last_name(binding.value) in _ADDS_TO:
                yield from binding.value.args
        elif binding.kind == "definition":
            yield from _given_by(binding.statement)
        elif binding.kind in ("assign", "loop") and binding.value is not None:
            value, key = binding.value, next(iter(binding.path), None)
            if binding.kind == "assign" and isinstance(value, ast.Tuple) and isinstance(key, int):
                value = value.elts[key % len(value.elts)]
            yield value
            if bindings.index.parent.get(binding.statement) is scope:
                return
    if isinstance(scope, ast.FunctionDef) and name.id in parameters_of(scope):
        yield from _arguments_for(name.id, scope, bindings)


def _arguments_for(name: str, function: ast.FunctionDef, bindings: Bindings) -> Iterator[ast.AST]:
    owner = bindings.index.parent[function]
    called = owner.name if isinstance(owner, ast.ClassDef) and function.name == "__init__" else function.name
    for tree in bindings.index.trees_with(f"{called}("):
        for call in ast.walk(tree):
            if isinstance(call, ast.Call) and last_name(call) == called:
                given = argument_for(call, function, name) or default_of(function, name)
                if given is not None:
                    yield given
