"""What the checks read from a script's text."""

import ast
from typing import NamedTuple

from markdown_it import MarkdownIt


class Size(NamedTuple):
    calls: int
    characters: int
    largest_number: int


def bare(source: str) -> str:
    """The code in one layout, without what is free: comments, the docstring and seeding."""
    kept = [statement for statement in ast.parse(source).body if not _is_free(statement)]
    return ast.unparse(ast.Module(kept, []))


def line_count(source: str) -> int:
    return sum(1 for line in bare(source).splitlines() if line.strip())


def size_of(source: str) -> Size:
    code = bare(source)
    nodes = list(ast.walk(ast.parse(code)))
    return Size(sum(map(_does_work, nodes)), len(code), max(map(_whole_number, nodes)))


def first_python_block(markdown: str) -> str | None:
    fences = (token for token in MarkdownIt().parse(markdown) if token.type == "fence")
    return next((fence.content for fence in fences if fence.info.strip() == "python"), None)


def _is_free(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Constant()):
            return True
        case ast.Expr(value):
            return "manual_seed" in ast.unparse(value)
    return False


def _does_work(node: ast.AST) -> bool:
    match node:
        case ast.Call() | ast.AugAssign():
            return True
        case ast.BinOp(left, _, right):  # 2**24 + 1 is a number, not an op
            return not (_whole_number(left) and _whole_number(right))
    return False


def _whole_number(node: ast.AST) -> int:
    match node:
        case ast.Constant(int(value)) if not isinstance(value, bool):
            return value
        case ast.BinOp(base, ast.Pow(), exponent):
            return int(_whole_number(base) ** min(_whole_number(exponent), 64))
    return 0
