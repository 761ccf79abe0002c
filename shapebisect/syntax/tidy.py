"""Parses source into one plain layout: no comments or docstrings, and one statement a line."""

from collections.abc import Callable, Mapping
from typing import Any

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from shapebisect.syntax.tree import Line, Node, line, trailer

Tagger = Callable[[int, int], str]
"""Gives the tag of a statement that spans these lines."""

_LISTED = cst.Arg | cst.Element | cst.StarredElement | cst.DictElement | cst.Param | cst.ImportAlias
_OPENING = cst.LeftParen | cst.LeftSquareBracket | cst.LeftCurlyBrace
_CLOSING = cst.RightParen | cst.RightSquareBracket | cst.RightCurlyBrace
_NOTHING, _SPACE = cst.SimpleWhitespace(""), cst.SimpleWhitespace(" ")


def parse(source: str, tagger: Tagger | None = None) -> cst.Module | None:
    """None if it is not Python."""
    try:
        module = cst.parse_module(source.lstrip("\ufeff").replace("\r\n", "\n"))
        spans = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider) if tagger else {}
        return cst.Module(module.visit(_Tidy(spans, tagger)).body)
    except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError):
        return None


class _Tidy(cst.CSTTransformer):
    def __init__(self, spans: Mapping[Node, CodeRange], tagger: Tagger | None) -> None:
        self._spans, self._tagger = spans, tagger

    # The default hooks look a method up by name for every node and field, which is most of a visit's cost.
    def on_visit(self, node: Node) -> bool:
        return True

    def on_visit_attribute(self, node: Node, attribute: str) -> None:
        pass

    def on_leave_attribute(self, original_node: Node, attribute: str) -> None:
        pass

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        old, node = original_node, updated_node
        if isinstance(node, cst.EmptyLine):
            return cst.RemoveFromParent()
        if isinstance(node, cst.TrailingWhitespace):
            return cst.TrailingWhitespace()
        if isinstance(node, cst.BaseParenthesizableWhitespace):
            return _SPACE if isinstance(node, cst.ParenthesizedWhitespace) or not node.empty else node
        if isinstance(node, Line):
            lines = self._lines(old, node)
            return cst.FlattenSentinel(lines) if lines else cst.RemoveFromParent()
        if isinstance(node, cst.SimpleStatementSuite):
            return cst.IndentedBlock(self._lines(old, node))
        if isinstance(getattr(node, "body", None), cst.IndentedBlock):
            tag = "" if isinstance(node, cst.Else | cst.Finally | cst.Try) else self._tag(old, old.body)
            node = node.with_changes(body=cst.IndentedBlock(node.body.body, header=trailer(tag)))
        return _joined(node)

    def _lines(self, old: Any, new: Any) -> list[Line]:
        return [
            line(action.with_changes(semicolon=cst.MaybeSentinel.DEFAULT), self._tag(before))
            for before, action in zip(old.body, new.body, strict=True)
            if not isinstance(action, cst.Pass)
            and not (isinstance(action, cst.Expr) and isinstance(action.value, cst.SimpleString))
        ]

    def _tag(self, node: Node, body: Node | None = None) -> str:
        if self._tagger is None or isinstance(node, cst.Import | cst.ImportFrom):
            return ""
        first = self._spans[node].start.line
        last = self._spans[body].start.line - 1 if body else self._spans[node].end.line
        return self._tagger(first, max(first, last))


def _joined(node: Any) -> Any:
    """The node without what is left of its line breaks."""
    if isinstance(node, _LISTED):
        spaces = {
            name: _NOTHING
            for name in ("whitespace_after_arg", "whitespace_after_param")
            if hasattr(node, name)
        }
        return node.with_changes(comma=cst.MaybeSentinel.DEFAULT, **spaces)
    if isinstance(node, _OPENING | _CLOSING):
        return type(node)()
    if isinstance(node, cst.Call):
        return node.with_changes(whitespace_before_args=_NOTHING)
    if isinstance(node, cst.FunctionDef):
        return node.with_changes(whitespace_before_params=_NOTHING)
    if isinstance(node, cst.ClassDef):
        return node.with_changes(lpar=cst.MaybeSentinel.DEFAULT, rpar=cst.MaybeSentinel.DEFAULT)
    if isinstance(node, cst.Dot):
        return cst.Dot()
    if isinstance(node, cst.ImportFrom):
        return node.with_changes(lpar=None, rpar=None, whitespace_after_import=_SPACE)
    if isinstance(node, cst.SimpleString) and "\n" in node.value:
        return node.with_changes(value=repr(node.evaluated_value))
    return node
