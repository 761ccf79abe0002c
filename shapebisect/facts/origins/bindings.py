"""Where the user's text gives a name its value. Nothing here looks at the run."""

import ast
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from shapebisect.facts.source import Function, SourceIndex, last_name, own_nodes, span_of

Path = tuple[int | slice, ...]


@dataclass(frozen=True)
class Binding:
    kind: Literal["assign", "loop", "definition", "import", "discarded"]
    """`discarded` is a statement such as `x.float()`, whose author may have meant it to set `x`."""
    statement: ast.AST
    target: ast.AST
    value: ast.AST | None = None
    path: Path = ()
    """Which part of the value an unpacking gives it."""


def targets_of(target: ast.AST, path: Path = ()) -> Iterator[tuple[ast.AST, Path]]:
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, path
        return
    star = next((at for at, it in enumerate(target.elts) if isinstance(it, ast.Starred)), len(target.elts))
    for at, item in enumerate(target.elts):
        if isinstance(item, ast.Starred):
            yield item.value, (*path, slice(at, at + 1 - len(target.elts) or None))
        else:
            yield from targets_of(item, (*path, at if at < star else at - len(target.elts)))


def _bound_by(node: ast.AST) -> Iterator[Binding]:
    match node:
        case ast.Assign():
            for whole in node.targets:
                yield from (Binding("assign", node, it, node.value, path) for it, path in targets_of(whole))
        case ast.AnnAssign(value=ast.expr()) | ast.NamedExpr():
            yield Binding("assign", node, node.target, node.value)
        case ast.AugAssign():
            yield Binding("assign", node, node.target, node)
        case ast.For() | ast.comprehension():
            yield from (
                Binding("loop", node.iter, it, node.iter, path) for it, path in targets_of(node.target)
            )
        case ast.withitem(optional_vars=ast.expr() as target):
            yield Binding("assign", node.context_expr, target)
        case ast.FunctionDef() | ast.ClassDef():
            yield Binding("definition", node, ast.Name(node.name))
        case ast.Import() | ast.ImportFrom():
            for alias in node.names:
                yield Binding("import", node, ast.Name(alias.asname or alias.name.partition(".")[0]), alias)
        case ast.Expr(
            value=ast.Call(func=ast.Attribute(attr="register_buffer") as method, args=[name, value, *_])
        ):
            if isinstance(name, ast.Constant):
                yield Binding("assign", node, ast.Attribute(method.value, str(name.value)), value)
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name() as subject))):
            yield Binding("discarded", node, subject, node.value)


class Bindings:
    def __init__(self, index: SourceIndex) -> None:
        self.index = index
        self._tables: dict[ast.AST, dict[str, list[Binding]]] = {}

    def table(self, function: ast.AST) -> dict[str, list[Binding]]:
        """By name, such as `x` or `self.width`, in the order of the text. A notebook's cells share one."""
        if function not in self._tables:
            table = self._tables[function] = {}
            for part in self._parts(function):
                for binding in (it for node in own_nodes(part) for it in _bound_by(node)):
                    if isinstance(binding.target, ast.Name | ast.Attribute):
                        table.setdefault(ast.unparse(binding.target), []).append(binding)
        return self._tables[function]

    def _parts(self, function: ast.AST) -> list[ast.AST]:
        notebook, _, cell = self.index.key_of(function).rpartition("#")
        if not (isinstance(function, ast.Module) and notebook and cell.isdigit()):
            return [function]
        return [self.index.tree(key) for key in self.index.sources if key.startswith(f"{notebook}#")]

    def is_local(self, name: str, function: ast.AST) -> bool:
        sets = any(it.kind != "discarded" for it in self.table(function).get(name, ()))
        return sets or name in parameters_of(function)

    def reaching(
        self, name: str, function: ast.AST, use: ast.AST | None
    ) -> tuple[list[Binding], list[Binding]]:
        """Those above a use, and those below it that a loop brings round; each the last first."""
        above, below = [], []
        for binding in reversed(self.table(function).get(name, ())):
            if use is None or self._is_above(binding, use):
                above.append(binding)
            elif self._share_a_loop(binding.statement, use):
                below.append(binding)
        return above, below

    def _share_a_loop(self, one: ast.AST, other: ast.AST) -> bool:
        loops = {it for it in self.index.ancestors(one) if isinstance(it, ast.For | ast.While)}
        return any(it in loops for it in self.index.ancestors(other))

    def _is_above(self, binding: Binding, use: ast.AST) -> bool:
        keys = list(self.index.sources)
        own_key = self.index.key_of(binding.statement)
        if self.index.has(use) and self.index.key_of(use) != own_key:
            return keys.index(own_key) < keys.index(self.index.key_of(use))
        around = self.index.parent.get(binding.statement)
        if isinstance(around, ast.comprehension):  # it stands after the expression that uses it
            return self.index.parent[around] in self.index.ancestors(use)
        return span_of(binding.statement).end <= span_of(use).start

    def module_named(self, dotted: str, level: int, importer: str) -> ast.Module | None:
        """The user's own module that an import in the source `importer` means."""
        path = dotted.replace(".", "/")
        if level:
            path = posixpath.normpath(posixpath.join(importer, *[".."] * level, path))
        wanted = (f"/{path}.py", f"/{path}/__init__.py")
        keys = [key for key in self.index.sources if f"/{key}".endswith(wanted) and key != importer]
        return self.index.tree(min(keys, key=len)) if keys else None

    def method(self, class_name: str, name: str, seen: tuple[str, ...] = ()) -> ast.FunctionDef | None:
        for tree in self.index.trees_with(f"class {class_name}"):
            for kind in ast.walk(tree):
                if isinstance(kind, ast.ClassDef) and kind.name == class_name:
                    own = (it for it in kind.body if isinstance(it, ast.FunctionDef) and it.name == name)
                    bases = [last_name(base) for base in kind.bases if last_name(base) not in seen]
                    inherited = (self.method(base, name, (*seen, class_name)) for base in bases)
                    return next(own, None) or next(filter(None, inherited), None)
        return None


def parameters_of(function: ast.AST) -> list[str]:
    if not isinstance(function, Function):
        return []
    given = function.args
    starred = filter(None, (given.vararg, given.kwarg))
    return [it.arg for it in (*given.posonlyargs, *given.args, *given.kwonlyargs, *starred)]


def positional_names(function: Function) -> list[str]:
    """Without the `self` of a method."""
    names = [it.arg for it in (*function.args.posonlyargs, *function.args.args)]
    return names[1:] if names[:1] in (["self"], ["cls"]) else names


def default_of(function: Function, name: str) -> ast.expr | None:
    given = function.args
    positional = [*given.posonlyargs, *given.args]
    pairs = [*zip(positional[::-1], given.defaults[::-1], strict=False)]
    pairs += zip(given.kwonlyargs, given.kw_defaults, strict=True)  # type: ignore[arg-type]
    return next((default for parameter, default in pairs if parameter.arg == name), None)


def argument_for(call: ast.Call, function: Function, name: str) -> ast.expr | None:
    """The expression that a call gives a parameter, where no `*` hides that."""
    for keyword in call.keywords:
        if keyword.arg == name:
            return keyword.value
    given = call.args
    if last_name(call) == "__init__" and given and last_name(given[0]) == "self":
        given = given[1:]
    for parameter, argument in zip(positional_names(function), given, strict=False):
        if isinstance(argument, ast.Starred):
            return None
        if parameter == name:
            return argument
    return None
