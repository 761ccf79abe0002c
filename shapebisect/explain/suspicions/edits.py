"""The small edits that checks propose. Each is None where the user's text is not as expected."""

import ast

from shapebisect.explain.spots import Spot
from shapebisect.explain.suspicions.run import Run
from shapebisect.facts.source import Splice, last_name, span_of
from shapebisect.model.argument import Ref
from shapebisect.model.edit import Edit
from shapebisect.model.graph import Op
from shapebisect.model.value import Value


def spliced(run: Run, near: ast.AST, splices: list[Splice], meaning: str) -> Edit:
    return run.sources.edit(run.sources.key_of(near), splices, meaning)


def replaced(run: Run, node: ast.AST | None, text: str, meaning: str) -> Edit | None:
    return Spot(run.sources, node).become(text, meaning) if node else None


def as_operand(run: Run, node: ast.AST) -> str:
    return Spot(run.sources, node).atom


def followed_by(run: Run, node: ast.AST | None, suffix: str, meaning: str) -> Edit | None:
    return replaced(run, node, as_operand(run, node) + suffix, meaning) if node else None


def argument_nodes(run: Run, op: Op) -> list[ast.expr]:
    """The expressions of an op's positional arguments, its tensor first."""
    match op.form, run.node(op):
        case "operator", ast.BinOp(left=left, right=right) | ast.AugAssign(target=left, value=right):
            return [left, right]
        case "attribute", ast.Attribute(value=tensor):
            return [tensor]
        case "method", ast.Call(func=ast.Attribute(value=tensor, attr=name), args=given) if name == op.name:
            return [tensor, *given]
        case "call", ast.Call(args=given) if len(given) == len(op.args):
            return list(given)
    return []


def operand_node(run: Run, op: Op, value: Value) -> ast.expr | None:
    pairs = zip(op.args, argument_nodes(run, op), strict=False)
    return next((node for argument, node in pairs if argument == Ref(value.id)), None)


def own_call(run: Run, op: Op) -> ast.Call | None:
    """The call that holds an op's settings: for a layer, its constructor's."""
    if constructor := run.constructor_of(op):
        return constructor
    written = run.graph.build_of(op) or op
    node = run.node(written)
    is_its_own = isinstance(node, ast.Call) and last_name(node) == run.graph.short_title(written)
    return node if is_its_own and isinstance(node, ast.Call) else None


def without_op(run: Run, op: Op, meaning: str) -> Edit | None:
    if op.role == "layer":
        call = own_call(run, op)
        if call is None or not isinstance(call.func, ast.Attribute):
            return None
        return replaced(run, call, f"{run.sources.text_of(call.func.value)}.Identity()", meaning)
    node, operands = run.node(op), argument_nodes(run, op)
    if node is None or not operands:
        return None
    is_alone = isinstance(run.sources.parent[node], ast.Assign | ast.Return)
    text = run.sources.text_of(operands[0]) if is_alone else as_operand(run, operands[0])
    return replaced(run, node, text, meaning)


def with_keyword(run: Run, call: ast.Call | None, keyword: str, text: str, meaning: str) -> Edit | None:
    return Spot(run.sources, call).with_keyword(keyword, text, meaning) if call else None


def indent_of(run: Run, statement: ast.AST) -> str | None:
    """None for a statement that shares its line with one before it."""
    span = span_of(statement)
    line = run.sources.sources[run.sources.key_of(statement)].split("\n")[span.line - 1]
    return None if line[: span.column].strip() else line[: span.column]


def line_before(run: Run, statement: ast.AST, text: str) -> list[Splice]:
    indent = indent_of(run, statement)
    return [(span_of(statement).start, f"{text}; " if indent is None else f"{text}\n{indent}")]


def line_after(run: Run, statement: ast.AST, text: str) -> list[Splice]:
    span, indent = span_of(statement), indent_of(run, statement)
    if indent is None:
        return [(span.end, f"; {text}")]
    line = run.sources.sources[run.sources.key_of(statement)].split("\n")[span.end_line - 1]
    past_its_comment = span._replace(end_column=len(line.rstrip("\r").encode())).end
    return [(past_its_comment, f"\n{indent}{text}")]


def model_call(run: Run, op: Op) -> tuple[ast.AST, str] | None:
    """The statement that calls the model in which a layer runs, and the model's expression there."""
    outside = next((place for place in op.stack if place.function != "forward"), None)
    call = run.sources.node_at(outside) if outside else None
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name | ast.Attribute):
        return None
    return run.sources.statement_of(call), run.sources.text_of(call.func)
