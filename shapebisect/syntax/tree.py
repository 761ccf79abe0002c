"""Walks and edits libcst trees by node identity.

libcst's visitors call into every space and comma and copy the whole tree, which takes longer than a
candidate does to run. These skip the trivia and share whatever an edit leaves alone.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, TypeVar, cast

import libcst as cst

Node = cst.CSTNode
Change = Node | Sequence[Node] | None
"""What takes a node's place: another, several, or nothing."""
Changes = Mapping[Any, Change]
N = TypeVar("N", bound=Node)

Line = cst.SimpleStatementLine
Statement = Line | cst.BaseCompoundStatement
Definition = cst.FunctionDef | cst.ClassDef
Comprehension = cst.GeneratorExp | cst.ListComp | cst.SetComp | cst.DictComp

_AROUND_KEYWORDS = (
    *(f"whitespace_after_{it}" for it in ("assert", "return", "raise", "yield", "while", "if", "else", "in")),
    *(f"whitespace_before_{it}" for it in ("test", "if", "else")),
)
_TRIVIA = re.compile(
    r"whitespace|_lines$|^lines_|^[lr](par|bracket|brace)$|^(comma|semicolon|header|footer|dot|equal)$"
)
_EMPTY = cst.Module([])
_POWER, _ATOM = 13, 15
_BINDING = {"|": 6, "^": 7, "&": 8, "<<": 9, ">>": 9, "+": 10, "-": 10, "**": _POWER}


@cache
def _fields(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind) if not _TRIVIA.search(field.name))


@lru_cache(maxsize=1 << 17)
def children(node: Node) -> tuple[Node, ...]:
    found: list[Node] = []
    for name in _fields(node.__class__):
        value = getattr(node, name)
        if isinstance(value, tuple | list):
            found += value
        elif isinstance(value, Node):
            found.append(value)
    return tuple(found)


def walk(node: Node) -> Iterator[Node]:
    """The node and all within it, each before its parts."""
    stack = [node]
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(children(node))


def find(node: Node, kind: type[N]) -> list[N]:
    return [part for part in walk(node) if isinstance(part, kind)]


def replace(root: N, changes: Changes) -> N:
    """Make the changes, also within what they put in. May raise CSTValidationError."""

    def rebuilt(node: Node, pending: frozenset[Node]) -> Node:
        if not children(node):
            return node
        updates: dict[str, Any] = {}
        for name in _fields(node.__class__):
            old = getattr(node, name)
            if isinstance(old, tuple | list):
                new = [part for child in old for part in placed(child, node, name, pending)]
                if len(new) < len(old) and new and isinstance(getattr(new[-1], "comma", None), cst.Comma):
                    new[-1] = new[-1].with_changes(comma=cst.MaybeSentinel.DEFAULT)
                if new != list(old):
                    updates[name] = new
            elif isinstance(old, Node) and (new := placed(old, node, name, pending)) != [old]:
                updates[name] = new[0] if new else None
        return node.with_changes(**updates) if updates else node

    def placed(child: Node, parent: Node, field: str, pending: frozenset[Node]) -> list[Node]:
        if child not in changes:
            return [rebuilt(child, pending)]
        if child in pending:
            return [fitted(rebuilt(child, pending), parent, field)]
        change = changes[child]
        parts = [] if change is None else [change] if isinstance(change, Node) else change
        # A change may wrap the very node that it replaces.
        inner = [new for part in parts for new in placed(part, parent, field, pending | {child})]
        return [fitted(part, parent, field) for part in inner]

    return cast(N, rebuilt(root, frozenset()))


def _binding(node: Node) -> int:
    """How tightly an expression holds together without parentheses."""
    if isinstance(node, cst.Tuple | cst.GeneratorExp | cst.NamedExpr | cst.Yield):
        return 0
    if isinstance(node, cst.Lambda | cst.IfExp):
        return 1
    if isinstance(node, cst.BooleanOperation):
        return 2 if isinstance(node.operator, cst.Or) else 3
    if isinstance(node, cst.UnaryOperation):
        return 4 if isinstance(node.operator, cst.Not) else 12
    if isinstance(node, cst.BinaryOperation):
        return _BINDING.get(code(node.operator).strip(), 11)
    return (
        5 if isinstance(node, cst.Comparison) else 14 if isinstance(node, cst.Integer | cst.Await) else _ATOM
    )


def _touches_a_keyword(parent: Node) -> bool:
    """As in `assert(x)` or `not(x)`, where only the parentheses keep the words apart."""
    operator = getattr(parent, "operator", None)
    if isinstance(operator, cst.Not | cst.And | cst.Or | cst.In | cst.NotIn | cst.Is):
        gaps = [getattr(operator, name, None) for name in ("whitespace_before", "whitespace_after")]
    else:
        gaps = [getattr(parent, name, None) for name in _AROUND_KEYWORDS]
    return any(isinstance(gap, cst.SimpleWhitespace) and not gap.value for gap in gaps)


def fitted(node: N, parent: Node, field: str = "value") -> N:
    """The node with the parentheses that it needs in that place, and no others."""
    if not isinstance(node, cst.BaseExpression) or isinstance(node, cst.StarredElement):
        return node
    if _touches_a_keyword(parent):
        needed = _ATOM + 1
    elif isinstance(parent, cst.Attribute | cst.Subscript | cst.Call | cst.Await):
        needed = _ATOM
    elif isinstance(parent, cst.BinaryOperation):
        needed = _binding(parent) + (field != "left" or _binding(parent) == _POWER)
    elif isinstance(parent, cst.BooleanOperation | cst.UnaryOperation | cst.Comparison | cst.IfExp):
        needed = _binding(parent) + 1
    elif isinstance(parent, cst.ComparisonTarget | cst.StarredElement | cst.CompFor | cst.CompIf):
        needed = 6
    else:
        bare = isinstance(parent, cst.Return | cst.Assign | cst.AssignTarget) and isinstance(node, cst.Tuple)
        needed = 0 if bare and len(children(node)) > 1 else 1
    if (_binding(node) < needed) == bool(node.lpar):
        return node
    if node.lpar:
        return node.with_changes(lpar=(), rpar=())
    return node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


def operands(node: Node) -> list[cst.BaseExpression]:
    """The expressions that an expression is computed from; of a method call, the receiver and arguments."""
    if isinstance(node, cst.Attribute):
        return [node.value]
    if isinstance(node, cst.Arg):
        return [node.value]
    found: list[cst.BaseExpression] = []
    for child in children(node):
        method = isinstance(node, cst.Call) and child is node.func and isinstance(child, cst.Attribute)
        whole = (
            isinstance(child, cst.BaseExpression) and not method and not isinstance(child, cst.StarredElement)
        )
        found += [cast(cst.BaseExpression, child)] if whole else operands(child)
    return found


@lru_cache(maxsize=1 << 14)
def code(node: Node) -> str:
    return _EMPTY.code_for_node(node)


def dotted(node: Node | None) -> str:
    """`a.b.c` for a chain of names, and the empty string for anything else."""
    if isinstance(node, cst.Attribute):
        return (base := dotted(node.value)) and f"{base}.{node.attr.value}"
    return node.value if isinstance(node, cst.Name) else ""


def callee(node: Node | None) -> str:
    """The last name of what a call calls: `cat` for `torch.cat(x)`."""
    if not isinstance(node, cst.Call):
        return ""
    return node.func.attr.value if isinstance(node.func, cst.Attribute) else dotted(node.func)


def small(statement: Node | None) -> cst.BaseSmallStatement | None:
    """What a simple statement does."""
    return statement.body[0] if isinstance(statement, Line) and statement.body else None


def assigned(statement: Node | None) -> tuple[cst.BaseExpression, cst.BaseExpression] | None:
    """The target and the value of a plain assignment."""
    action = small(statement)
    if isinstance(action, cst.Assign) and len(action.targets) == 1:
        return action.targets[0].target, action.value
    if isinstance(action, cst.AnnAssign) and action.value is not None:
        return action.target, action.value
    return None


def is_import(statement: Node | None) -> bool:
    return isinstance(small(statement), cst.Import | cst.ImportFrom)


def block(node: Node | None) -> list[Statement]:
    """The statements directly in a module, a compound statement or a clause."""
    body = node.body if isinstance(node, cst.Module) else getattr(getattr(node, "body", None), "body", ())
    return list(body)


def trailer(tag: str) -> cst.TrailingWhitespace:
    if not tag:
        return cst.TrailingWhitespace()
    return cst.TrailingWhitespace(cst.SimpleWhitespace("  "), cst.Comment(f"# {tag}"))


def tag_of(statement: Node | None) -> str:
    """Where a statement came from, as its trailing comment says: `train.py:76`."""
    if isinstance(statement, Line):
        comment = statement.trailing_whitespace.comment
    else:
        comment = getattr(getattr(getattr(statement, "body", None), "header", None), "comment", None)
    return comment.value[2:] if comment else ""


def line(action: cst.BaseSmallStatement, tag: str = "") -> Line:
    return Line([action], trailing_whitespace=trailer(tag))


def assignment(target: str | cst.BaseExpression, value: cst.BaseExpression, tag: str = "") -> Line:
    name: Any = cst.Name(target) if isinstance(target, str) else target
    return line(cst.Assign([cst.AssignTarget(name)], fitted(value, cst.Return())), tag)


def fill(template: str, value: cst.BaseExpression) -> cst.BaseExpression:
    """The expression `template`, with `value` for its `{}`."""
    holder = cst.Expr(cst.parse_expression(template.replace("{}", "_hole_")))
    return replace(holder, {name: value for name in find(holder, cst.Name) if name.value == "_hole_"}).value


def unused_name(wanted: str, taken: set[str]) -> str:
    """A name like the wanted one, which is taken from now on."""
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}{number}"
    taken.add(name)
    return name


def text(module: cst.Module) -> str:
    """The module's source, with blank lines where a reader expects them."""
    parts = []
    for before, statement in zip([None, *module.body], module.body, strict=False):
        if before is not None and (isinstance(before, Definition) or isinstance(statement, Definition)):
            parts.append("\n\n")
        elif is_import(before) and not is_import(statement):
            parts.append("\n")
        parts.append(_spaced(statement))
    return "".join(parts)


@lru_cache(maxsize=1 << 12)
def _spaced(statement: Node) -> str:
    lines: list[str] = []
    for row in code(statement).split("\n"):
        opens = lines and (lines[-1].lstrip().startswith("@") or lines[-1].split("  # ")[0].endswith(":"))
        if lines and not opens and row.lstrip().startswith(("def ", "class ", "@")):
            lines.append("")
        lines.append(row)
    return "\n".join(lines)
