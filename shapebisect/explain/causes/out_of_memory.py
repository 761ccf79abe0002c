import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case, place_of
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.explain.mentions import where_it_fails
from shapebisect.explain.spots import Spot
from shapebisect.model.edit import Edit
from shapebisect.model.memory import Holder, Memory
from shapebisect.model.report import Blame

WORTH_NAMING = 2**14
_ADDS = ("append", "appendleft", "extend", "add", "insert")


@cause("out-of-memory")
def out_of_memory(case: Case) -> Iterator[Diagnosis]:
    """The program asks for more memory than there is. Often a list or a sum has kept the graph of each step.

    Example:
        points = torch.ones(1).expand(1 << 24)
        gaps = points[:, None] - points

    Silent on:
        raise ValueError("the cache is out of memory")
    """
    memory = case.trace.memory
    if not (memory or case.trace.largest or case.symptoms.is_out_of_memory) or case.raised_by_user:
        return
    blame = Blame("user", "the program asks for more memory than there is")
    if memory is None or case.symptoms.bytes_wanted > memory.total:
        yield _one_allocation(case, blame)
        return
    lines = [
        Mention(place, f"what this line made or saved for backward holds {_size(size)}")
        for place, size in memory.by_line[:3]
        if 20 * size > memory.total
    ]
    findings = tuple(_account(memory))
    holder = memory.chief_holder
    kept = _where_it_grows(case, holder) if holder else None
    if holder is None or kept is None:
        head, *rest = *lines, where_it_fails(case)
        yield Diagnosis(*head, blame, also=tuple(rest), findings=findings)
        return
    blame = Blame("user", f"`{holder.name}` grows until the memory runs out")
    edit = _detached(kept) if holder.saved > holder.own else None
    yield Diagnosis(
        kept.place, _what_it_keeps(holder), blame, also=tuple(lines), edit=edit, findings=findings
    )


def _one_allocation(case: Case, blame: Blame) -> Diagnosis:
    values = case.trace.graph.values
    largest = [(values[number], _size(size)) for number, size in case.trace.largest if size >= WORTH_NAMING]
    holders = (
        Mention(place_of(it), f"{case.name(it)} of shape {it.shape} holds {size}") for it, size in largest[:3]
    )
    sizes = ", ".join(f"{it.label or it.shape} {size}" for it, size in largest)
    findings = (f"The largest live tensors: {sizes}.",) if largest else ()
    return Diagnosis(*where_it_fails(case), blame, also=tuple(holders), findings=findings)


def _account(memory: Memory) -> Iterator[str]:
    parts = ", ".join(
        f"{purpose} {_size(size)}" for purpose, size in memory.by_purpose if size >= WORTH_NAMING
    )
    if parts:
        yield f"The tensors that were found hold {_size(memory.total)}: {parts}."
    if memory.reserved:
        yield f"Torch counts {_size(memory.in_use)} in use, of {_size(memory.reserved)} reserved."
    if memory.growth_a_step:
        first, last = memory.growth[-3][0], memory.growth[-1][0]
        yield f"Memory grows by {_size(memory.growth_a_step)} a step, from step {first:,} to step {last:,}."


def _what_it_keeps(holder: Holder) -> str:
    if holder.count == 1:
        return (
            f"`{holder.name}` keeps the graph of every term, for which autograd saved {_size(holder.saved)}"
        )
    says = f"`{holder.name}` grows each time this runs: its {holder.count:,} tensors hold {_size(holder.own)}"
    if holder.saved >= WORTH_NAMING:
        return f"{says}, and keep autograd graphs that have saved {_size(holder.saved)}"
    return says


def _where_it_grows(case: Case, holder: Holder) -> Spot[ast.expr] | None:
    """What is added to a container of many tensors, or to a running sum that has a graph."""

    def is_it(node: ast.expr) -> bool:
        return getattr(node, "attr" if holder.owner else "id", "") == holder.name

    if holder.count == 1 and holder.saved <= holder.own:
        return None
    for statement in case.code.find(ast.stmt, holder.name):
        match statement.node:
            case ast.AugAssign(target=target, value=added) if is_it(target):
                return statement.part(added)
            case ast.Assign(targets=[target], value=ast.BinOp(left=left, right=added)) if is_it(
                target
            ) and is_it(left):
                return statement.part(added)
            case ast.Assign(targets=[ast.Subscript(value=target)], value=added) if (
                is_it(target) and holder.is_hoard
            ):
                return statement.part(added)
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=target, attr=method), args=[*_, added])):
                container = target.value if isinstance(target, ast.Subscript) else target
                if method in _ADDS and is_it(container) and holder.is_hoard:
                    return statement.part(added)
    return None


def _detached(kept: Spot[ast.expr]) -> Edit | None:
    if isinstance(kept.node, ast.Tuple | ast.List | ast.Dict | ast.ListComp | ast.GeneratorExp):
        return None
    return kept.become(
        f"{kept.atom}.detach()", "only the numbers are kept, so no backward can pass through them"
    )


def _size(size: int) -> str:
    if size >= 2**30:
        return f"{size / 2**30:,.2f} GiB"
    return f"{size / 2**20:,.{0 if size > 2**24 else 2}f} MiB"
