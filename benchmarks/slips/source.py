"""A Python file, and the means by which a kind of slip changes one line of it."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from benchmarks.slips.slip import Slip

Node = TypeVar("Node", bound=ast.AST)
Located = ast.expr | ast.stmt | ast.keyword


@dataclass(frozen=True)
class Change:
    node: Located
    text: str


def lines_of(node: Located) -> list[int]:
    return list(range(node.lineno, (node.end_lineno or node.lineno) + 1))


def called(node: ast.AST | None) -> str:
    """The last part of the name that a call calls, and nothing for any other node."""
    match node:
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)):
            return name
    return ""


def integer(node: ast.AST | None) -> int | None:
    match node:
        case ast.Constant(value=int(value)) if not isinstance(value, bool):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(value))):
            return -value
    return None


def receiver(call: ast.Call) -> ast.expr | None:
    """The tensor that a method or a function of torch works on."""
    match call:
        case ast.Call(func=ast.Attribute(value=ast.Name(id="torch" | "F" | "np"))):
            return call.args[0] if call.args else None
        case ast.Call(func=ast.Attribute(value=value)):
            return value
    return None


def arguments_after_receiver(call: ast.Call) -> list[ast.expr]:
    return [argument for argument in call.args if argument is not receiver(call)]


class Source:
    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self.lines = text.split("\n")
        self.nodes = list(ast.walk(ast.parse(text)))
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}

    def calls(self, *names: str) -> Iterator[ast.Call]:
        for node in self.nodes:
            if isinstance(node, ast.Call) and (not names or called(node) in names):
                yield node

    def around(self, node: ast.AST, wanted: type[Node]) -> Node | None:
        """The nearest node of this type that is `node` or holds it."""
        found: ast.AST | None = node
        while found is not None and not isinstance(found, wanted):
            found = self.parents.get(found)
        return found

    def text(self, node: Located) -> str:
        if len(lines_of(node)) > 1:
            return ast.unparse(node)
        return self.lines[node.lineno - 1].encode()[node.col_offset : node.end_col_offset].decode()

    def with_arguments(self, call: ast.Call, arguments: Sequence[Located]) -> Change:
        return Change(call, f"{self.text(call.func)}({', '.join(map(self.text, arguments))})")

    def without(self, call: ast.Call, dropped: Located) -> Change:
        if self.lines[dropped.lineno - 1].strip() == f"{self.text(dropped)},":
            return Change(dropped, "")
        arguments: list[Located] = [*call.args, *call.keywords]
        return self.with_arguments(call, [each for each in arguments if each is not dropped])

    def swapped(self, call: ast.Call, first: ast.expr, second: ast.expr) -> Change:
        arguments = [{first: second, second: first}.get(each, each) for each in call.args]
        return self.with_arguments(call, [*arguments, *call.keywords])

    def slip(self, kind: str, change: Change) -> Slip | None:
        """None for a change that spans lines, or changes nothing."""
        node = change.node
        statement = self.around(node, ast.stmt)
        if statement is None or len(lines_of(node)) > 1:
            return None
        old = self.lines[node.lineno - 1]
        # The parser counts columns in bytes.
        before, after = old.encode()[: node.col_offset], old.encode()[node.end_col_offset :]
        new = before.decode() + change.text + after.decode()
        if new == old:
            return None
        span = self._own_lines(statement)
        call = self.around(node, ast.Call)
        lines = lines_of(call) if call else span
        if self._is_left_empty(statement, change):
            new, lines = "", self._lines_beside(statement)
        elif not change.text:
            new = ""
        if isinstance(node, ast.Return) and (function := self.around(node, ast.FunctionDef)):
            lines = [*lines, function.lineno]
        return Slip(kind, self.file, node.lineno, old, new, sorted(lines), span)

    def _own_lines(self, statement: ast.stmt) -> list[int]:
        """For a loop or a branch, its header."""
        if body := getattr(statement, "body", None):
            return list(range(statement.lineno, max(body[0].lineno, statement.lineno + 1)))
        return lines_of(statement)

    def _is_left_empty(self, statement: ast.stmt, change: Change) -> bool:
        """Nobody writes `x = x`: they leave the line out."""
        if isinstance(statement, ast.Assign) and statement.value is change.node:
            return self.text(statement.targets[0]) == change.text
        return statement is change.node and not change.text

    def _lines_beside(self, statement: ast.stmt) -> list[int]:
        lines = lines_of(statement)
        for _, block in ast.iter_fields(self.parents[statement]):
            if isinstance(block, list) and statement in block:
                place = block.index(statement)
                for neighbour in block[max(place - 1, 0) : place + 2]:
                    lines += self._own_lines(neighbour)
        return sorted(set(lines))
