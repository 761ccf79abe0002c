"""Passes that take away the program's structure: functions, classes and aliases."""

from collections.abc import Callable, Iterator

import libcst as cst

from shapebisect.reduce.source.draft import Draft, is_constant
from shapebisect.reduce.source.observe import Observation
from shapebisect.reduce.source.problem import SourceProblem
from shapebisect.syntax.scopes import Scopes, Variable
from shapebisect.syntax.tree import (
    Change,
    Changes,
    Line,
    Node,
    assigned,
    assignment,
    block,
    children,
    code,
    dotted,
    find,
    line,
    replace,
    small,
    tag_of,
    unused_name,
    walk,
)


def _by_name(problem: SourceProblem, kind: type[cst.FunctionDef | cst.ClassDef]) -> Iterator[Node]:
    """Each definition as it is by the time of its turn, since an edit within it makes it a new node."""
    for tag in [tag_of(one) for one in problem.best.statements if isinstance(one, kind)]:
        yield from [one for one in problem.best.statements if isinstance(one, kind) and tag_of(one) == tag][
            :1
        ]


def inline_aliases(problem: SourceProblem) -> None:
    """A name for another name, or for a number. Names for tensors stay: they are the user's words."""

    def edits(statement: Node) -> Iterator[Changes]:
        scopes = problem.best.scopes
        target, value = assigned(statement) or (None, None)
        if target not in scopes.of or value is None:
            return
        variable = scopes.of[target]
        if dotted(value) == variable.name:
            yield {statement: None}
        elif isinstance(value, cst.Name | cst.BaseNumber) or (
            isinstance(value, cst.Tuple) and is_constant(value)
        ):
            reads = variable.reads if len(variable.bindings) == 1 else _reached(scopes, statement, variable)
            if not problem.frozen() & set(reads):
                yield {statement: None, **{read: value.deep_clone() for read in reads}}
            elif value in scopes.of:
                yield {
                    statement: None,
                    **{name: cst.Name(variable.name) for name in scopes.of[value].mentions},
                }

    for position in reversed(range(len(problem.best.statements))):
        problem.each(problem.best.statements[position : position + 1], edits)


def _reached(scopes: Scopes, statement: Node, variable: Variable) -> list[cst.Name]:
    """The reads of a variable from an assignment to the next one in its block."""
    siblings = list(children(scopes.parent[statement]))
    reads = []
    for later in siblings[siblings.index(statement) + 1 :]:
        reads += [read for read in variable.reads if scopes.within(read, later)]
        if any(scopes.within(binding, later) for binding in variable.bindings):
            break
    return reads


def inline_functions(problem: SourceProblem) -> None:
    """A function that is called in one place, and returns only at its end."""
    for function in _by_name(problem, cst.FunctionDef):
        problem.each([function], lambda node: [_inlined(problem.best.scopes, node)])


def _inlined(scopes: Scopes, function: Node) -> Changes | None:
    assert isinstance(function, cst.FunctionDef)
    reads = scopes.of[function.name].reads
    call = scopes.parent[reads[0]] if len(reads) == 1 else None
    if not isinstance(call, cst.Call) or call.func is not reads[0] or function.decorators:
        return None
    caller, body = scopes.statement(call), block(function)
    exits = [
        n for n in walk(function) if isinstance(n, cst.Return | cst.Yield) and scopes.scope[n] is function
    ]
    arguments = _arguments(function, call)
    if (
        arguments is None
        or exits not in ([], [small(one) for one in body[-1:]])
        or scopes.within(call, function)
    ):
        return None
    if scopes.scope[call] is not scopes.scope[caller] or isinstance(scopes.parent[caller], cst.If):
        return None

    outside = {
        v.name for node, v in scopes.of.items() if not scopes.within(v.owner, function) and node in scopes
    }
    taken = {
        v.name for v in scopes.variables.values() if v.owner in (scopes.scope[caller], scopes.module)
    } & outside
    changes: dict[Node, Change] = {function: None}
    names = {}
    for variable in scopes.variables.values():
        if variable.owner is function:
            same = dotted(arguments.get(variable.name)) == variable.name
            names[variable.name] = name = variable.name if same else unused_name(variable.name, taken)
            changes.update({old: cst.Name(name) for old in variable.mentions if name != variable.name})
    steps: list[Node] = [
        assignment(names[name], value, tag_of(caller))
        for name, value in arguments.items()
        if dotted(value) != names[name]
    ]
    if scopes.scope[caller] is scopes.module:
        body = [one for one in body if not isinstance(small(one), cst.Global)]
    result = exits[0].value if exits and isinstance(exits[0], cst.Return) else None
    steps += body[:-1] if exits else body
    whole = isinstance(caller, Line) and scopes.parent[call] is small(caller)
    if whole and (result is not None or not isinstance(small(caller), cst.Expr)):
        merged = replace(caller, {call: result or cst.Name("None")})
        steps.append(line(merged.body[0], tag_of(body[-1] if result else caller)))  # type: ignore[attr-defined]
    elif not whole:
        if result is not None and not isinstance(result, cst.Name):
            steps.append(assignment(name := unused_name("out", taken), result, tag_of(body[-1])))
            result = cst.Name(name)
        changes[call] = result or cst.Name("None")
        steps.append(caller)
    changes[caller] = steps
    return changes


def _arguments(function: cst.FunctionDef, call: cst.Call) -> dict[str, cst.BaseExpression] | None:
    signature = function.params
    if (
        isinstance(signature.star_arg, cst.Param)
        or signature.star_kwarg
        or any(arg.star for arg in call.args)
    ):
        return None
    parameters = [*signature.posonly_params, *signature.params, *signature.kwonly_params]
    given = {one.name.value: one.default for one in parameters}
    for position, argument in enumerate(call.args[: len(parameters)]):
        given[dotted(argument.keyword) or parameters[position].name.value] = argument.value
    complete = {name: value for name, value in given.items() if value is not None}
    return complete if len(complete) == len(parameters) else None


def unwrap_classes(problem: SourceProblem) -> None:
    """A class that is made in one place: its attributes become variables, and its methods functions."""
    for definition in _by_name(problem, cst.ClassDef):
        problem.each([definition], lambda node: [_unwrapped(problem.best, problem.observe, node)])


def _unwrapped(draft: Draft, observe: Callable[[], Observation], definition: Node) -> Changes | None:
    assert isinstance(definition, cst.ClassDef)
    scopes = draft.scopes
    calls = [
        scopes.parent[read]
        for read in scopes.of[definition.name].reads
        if not scopes.within(read, definition)
    ]
    made = calls[0] if len(calls) == 1 else None
    if not isinstance(made, cst.Call) or dotted(made.func) != definition.name.value or definition.decorators:
        return None
    methods = {one.name.value: one for one in block(definition) if isinstance(one, cst.FunctionDef)}
    if any(name.startswith("__") and name not in ("__init__", "__call__") for name in methods):
        return None
    seen = observe()
    taken = {v.name for v in scopes.variables.values() if not isinstance(v.owner, cst.ClassDef)}
    bound = [
        method for method in methods.values() if method.params.params and "staticmethod" not in code(method)
    ]
    selves = {read for method in bound for read in scopes.of[method.params.params[0].name].reads}
    uses = [
        node
        for node in find(draft.module, cst.Attribute)
        if node.value in selves or getattr(seen.values.get(node.value), "type", "") == definition.name.value
    ]
    fields = [pair[0] for pair in map(assigned, block(definition)) if pair]
    members = [*methods, *map(dotted, fields), *(use.attr.value for use in uses if use in scopes.stored)]
    names = {member: unused_name(member.strip("_") or "field", taken) for member in dict.fromkeys(members)}
    instance = names.get("forward") or names.get("__call__") or "None"

    changes: dict[Node, Change] = {read: cst.Name(instance) for read in selves}
    changes.update({use: cst.Name(names[use.attr.value]) for use in uses if use.attr.value in names})
    # What a module inherits, such as `parameters`, its only layer has too.
    held = {use.attr.value for use in uses if use in scopes.stored}
    if len(held) == 1:
        changes.update({use.value: cst.Name(names[min(held)]) for use in uses if use.attr.value not in names})
    changes.update({field: cst.Name(names[dotted(field)]) for field in fields})
    for name, method in methods.items():
        changes[method.name] = cst.Name(names[name])
        changes.update({mark: None for mark in method.decorators if dotted(mark.decorator) == "staticmethod"})
        changes.update({method.params.params[0]: None} if method in bound else {})
        body = [one for one in block(method) if not code(one).startswith("super(")]
        stores = {
            names[use.attr.value] for use in uses if use in scopes.stored and scopes.within(use, method)
        }
        declared = (
            [line(cst.Global([cst.NameItem(cst.Name(name)) for name in sorted(stores)]))] if stores else []
        )
        changes[method.body] = method.body.with_changes(body=[*declared, *body])
    changes[definition] = block(definition)
    changes[made] = cst.Name(instance)
    if "__init__" in names:
        statement = scopes.statement(made)
        initialise = made.with_changes(func=cst.Name(names["__init__"]))
        changes[statement] = [line(cst.Expr(initialise), tag_of(statement)), statement]
    return changes
