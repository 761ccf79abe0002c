"""Edits that cure several of autograd's errors."""

import ast

from shapebisect.explain.case import Case
from shapebisect.explain.spots import Spot
from shapebisect.model.edit import Edit
from shapebisect.model.graph import Op
from shapebisect.model.value import Value

_ONLY_IN_PLACE = ("copy_", "zero_", "fill_", "normal_", "uniform_", "resize_", "requires_grad_")
_NEW_TENSOR = "it makes a new tensor, and computes the same"


def out_of_place(case: Case, writer: Op) -> Edit | None:
    """The user's in-place op, so that it leaves its operand alone."""
    setter = case.graph.build_of(writer) or writer
    if setter.keyword("inplace"):
        call = case.code.call(setter.place)
        if call is not None and call.keyword("inplace") is None and call.text.endswith("True)"):
            return call.part(call.node.args[-1]).become("False", _NEW_TENSOR)
        return call.with_keyword("inplace", "False", _NEW_TENSOR) if call else None
    statement = case.code.statement(writer.place)
    if statement is None or writer.by_library:
        return None
    node = statement.node
    if isinstance(node, ast.AugAssign) and not isinstance(node.target, ast.Subscript):
        return statement.become(_spelled_out(statement.part(node)), _NEW_TENSOR)
    if writer.form == "method" and writer.name not in _ONLY_IN_PLACE:
        return _without_underscore(case, writer)
    indexed = [it.node.value for it in statement.find(ast.Subscript) if isinstance(it.node.ctx, ast.Store)]
    if not indexed or not isinstance(indexed[0], ast.Name | ast.Attribute):
        return None
    name = statement.part(indexed[0]).text
    copied = [f"{name} = {name}.clone()", statement.text]
    return statement.become_lines(copied, f"the assignment goes into a copy of `{name}`")


def _spelled_out(statement: Spot[ast.AugAssign]) -> str:
    node = statement.node
    target, value = statement.part(node.target).text, statement.part(node.value).text
    # `unparse` knows which operands need parentheses.
    _, symbol, right = ast.unparse(ast.BinOp(ast.Name("x"), node.op, node.value)).split(" ", 2)
    if right != ast.unparse(node.value) or "\n" in value:
        value = f"({value})"
    return f"{target} = {target} {symbol} {value}"


def _without_underscore(case: Case, writer: Op) -> Edit | None:
    call = case.code.call(writer.place)
    if call is None or not isinstance(call.node.func, ast.Attribute) or not call.callee.endswith("_"):
        return None
    method = call.part(call.node.func).text
    plain = method[:-1] + call.text[len(method) :]
    if not isinstance(call.statement.node, ast.Expr) or call.statement.node.value is not call.node:
        return call.become(plain, _NEW_TENSOR)
    if isinstance(call.node.func.value, ast.Name | ast.Attribute):
        return call.become(f"{call.part(call.node.func.value).text} = {plain}", _NEW_TENSOR)
    return None


def detached_at(case: Case, user: Op, value: Value) -> Edit | None:
    """With a tensor detached where the user hands it to an op, or to a function that runs that op."""
    for place in reversed(user.stack):
        statement = case.code.statement(place)
        if statement is not None and (uses := _reads_of(statement, value.name)):
            return uses[0].become(
                f"{uses[0].text}.detach()", f"no gradient flows back through `{value.name}` here"
            )
    return None


def detached_between_steps(case: Case, backward: Op, value: Value) -> Edit | None:
    """With a state that a loop carries cut from its graph, once each backward is done with that."""
    statement = case.code.statement(backward.place)
    loop = next(statement.around(ast.For), None) if statement else None
    if statement is None or loop is None:
        return None
    assigned = {it.node.id for it in loop.find(ast.Name) if isinstance(it.node.ctx, ast.Store)}
    maker = case.graph.makers[value.id]
    # The tensors of a tuple are recorded under its name, with a number each.
    whole = value.name.rstrip("0123456789")
    if value.name in assigned:
        name, cut = value.name, f"{value.name}.detach()"
    elif whole in assigned and len(maker.outputs) > 1:
        name, cut = whole, f"tuple(part.detach() for part in {whole})"
    else:
        return None
    # Right after its last assignment, unless this step's loss still needs it.
    mentions = [it for it in loop.find(ast.Name) if it.node.id == name]
    final = max(mentions, key=lambda it: (it.statement.node.lineno, isinstance(it.node.ctx, ast.Store)))
    if isinstance(final.node.ctx, ast.Store) and isinstance(final.statement.node, ast.Assign):
        statement = final.statement
    meaning = f"`{name}` keeps its value from step to step, and gradients stop at each step's start"
    return statement.become_lines([statement.text, f"{name} = {cut}"], meaning)


def _reads_of(statement: Spot[ast.stmt], name: str) -> list[Spot[ast.expr]]:
    if hasattr(statement.node, "body"):
        return []
    return [
        it
        for it in statement.find(ast.expr)
        if isinstance(it.node, ast.Name | ast.Attribute)
        and isinstance(it.node.ctx, ast.Load)
        and it.text in (name, f"self.{name}")
    ]
