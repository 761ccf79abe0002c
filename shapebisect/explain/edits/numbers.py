"""Another number or axis, by a name that the program has for it where there is one."""

import ast
import re
from collections.abc import Iterator

from shapebisect.explain.edits.site import Change, Site
from shapebisect.facts.source import last_name, span_of
from shapebisect.model.value import is_inexact

LARGEST_AXIS, LARGEST_FACTOR, MOST_SPECIAL_TOKENS = 5, 8, 4
_OTHER_OPERATORS: dict[type, tuple[str, ...]] = {
    ast.Add: ("-", "*"),
    ast.Sub: ("+",),
    ast.Mult: ("+", "//", "@"),
    ast.MatMult: ("*",),
    ast.FloorDiv: ("*", "%"),
    ast.Div: ("//",),
    ast.Mod: ("//",),
}


def other_number(site: Site) -> Iterator[Change]:
    fact, number = site.facts.get(site.node), site.number
    if isinstance(site.node, ast.Constant) and isinstance(fact, bool):
        yield site.become(str(not fact))
    if number is None or _is_literal(site.parent):
        return
    targets = site.conflict.targets(number)
    is_literal = _is_literal(site.node)
    near = set(range(-2, LARGEST_AXIS)) if abs(number) < LARGEST_AXIS else set()
    if is_literal and site.around.is_axis(site.node):
        yield from (site.become(str(new)) for new in sorted(near - {number}))
        return
    if is_literal:
        if number != site.conflict.table_size:  # any larger table would do
            near |= {number - 1, number + 1, number * 2, number // 2, -number}
        for new in sorted({*targets, *near} - {number}):
            is_fitted = max(abs(new), abs(number)) >= LARGEST_AXIS or not _is_geometry(site)
            if new < 0 < number and _is_a_named_size(site):
                continue
            if new % 2 == 0 and _is_odd_kernel_without_a_stride(site) and not site.is_wide:
                continue
            yield site.become(str(new), is_fitted=is_fitted)
            yield from _both_alike(site, new)
    else:
        yield from _scaled(site, number, targets)
        has_names = any(isinstance(it, ast.Name) for it in ast.walk(site.node))
        yield from (
            site.become(str(new), is_fitted=True, is_bare_number=has_names) for new in sorted(targets)
        )
    for text, value in site.around.numbers(site.node, site.cell.scope).items():
        if site.conflict.wants_a_multiple and value in site.conflict.numbers:  # any number divides itself
            continue
        if site.conflict.may_want(number, value) or (site.is_wide and value != number):
            yield site.become(text, is_fitted=is_literal or _is_far_fetched(site, text, value))


def _is_far_fetched(site: Site, text: str, value: int) -> bool:
    """Whether another name would pass only by chance."""
    if value == 1 or value < (site.conflict.table_size or 0):  # it broadcasts, or is in range anyway
        return True
    if value <= 3 and text.endswith(")"):  # some list or axis is always that short
        return True
    # A slip is small: no formula stands for a name, and no name for a size that the function never reads.
    if isinstance(site.node, ast.BinOp | ast.IfExp):
        return text.replace(".", "").isidentifier()
    function = site.index.function_of(site.node)
    is_new_size = re.search(r"\.size\([1-9]\)$", text) and text not in ast.unparse(function)
    return bool(is_new_size) and isinstance(site.node, ast.Name | ast.Attribute)


def _is_geometry(site: Site) -> bool:
    """Whether it is one of the few small numbers that a kernel, a stride, a step or an offset can be."""
    parent = site.parent
    if isinstance(parent, ast.keyword):
        return re.search("pad|stride|kernel|dilation|scale", parent.arg or "") is not None
    if isinstance(parent, ast.Call):
        return re.search("(?i)conv|pool|pad|range|repeat|expand|chunk|split", last_name(parent)) is not None
    return isinstance(parent, ast.Slice) or (isinstance(parent, ast.Tuple) and site.number in (0, 1, -1))


def _is_a_named_size(site: Site) -> bool:
    """`PATCHES = -1` would pass in a reshape, and is no count of patches."""
    holder = site.index.parent[site.parent] if isinstance(site.parent, ast.Tuple) else site.parent
    if not isinstance(holder, ast.Assign):
        return False
    target = holder.targets[0]
    is_a_shape = holder is not site.parent and not isinstance(target, ast.Tuple)
    return not is_a_shape and not re.search("(?i)dim$|axis", ast.unparse(target))


def _is_odd_kernel_without_a_stride(site: Site) -> bool:
    """An even one has no centre, and is hardly used but to downsample."""
    call = site.index.parent.get(site.parent) if isinstance(site.parent, ast.keyword) else site.parent
    if not isinstance(call, ast.Call) or not re.fullmatch(r"Conv\dd", last_name(call)):
        return False
    is_kernel = getattr(site.parent, "arg", "") == "kernel_size" or call.args[2:3] == [site.node]
    strides = [*call.args[3:4], *(it.value for it in call.keywords if it.arg == "stride")]
    return is_kernel and (site.number or 0) % 2 == 1 and all(site.facts.get(it) == 1 for it in strides)


def _is_literal(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Constant) or (isinstance(node, ast.UnaryOp) and _is_literal(node.operand))


def _both_alike(site: Site, new: int) -> Iterator[Change]:
    """The two sides of a square: `16 * 5 * 5`, `(28, 28)`."""
    outer = site.node
    while isinstance(site.index.parent.get(outer), ast.BinOp):
        outer = site.index.parent[outer]
    if outer is site.node and isinstance(site.parent, ast.Call | ast.Tuple):
        nodes = list(ast.iter_child_nodes(site.parent))
    else:
        nodes = list(ast.walk(outer)) if type(site.facts.get(outer)) is int else []
    alike = [it for it in nodes if isinstance(it, ast.Constant) and site.facts.get(it) == site.number]
    if len(alike) == 2 and site.node in alike and new > 0:
        both = tuple((node, str(new)) for node in sorted(alike, key=span_of))
        yield Change(f"`{new}` in place of each `{site.text}`", both, both, is_fitted=True)


def _scaled(site: Site, number: int, targets: set[int]) -> Iterator[Change]:
    texts = [f"{site.atom} + 1", f"{site.atom} - 1"]
    is_a_table = number == site.conflict.table_size and not site.conflict.is_of_classes
    if is_a_table and site.conflict.highest_index is not None:
        missing = site.conflict.highest_index + 1 - number
        texts += [f"{site.atom} + {missing}"] if 1 < missing <= MOST_SPECIAL_TOKENS else []
    for new in sorted(targets):
        if number > 0 and new % number == 0 and new <= LARGEST_FACTOR * number:
            texts.append(f"{new // number} * {site.atom}")
        elif number % new == 0 and 0 < number <= LARGEST_FACTOR * new:
            texts.append(f"{site.atom} // {number // new}")
    for text, value in site.around.numbers(site.node, site.cell.scope).items():
        if value > 1 and text != site.text and text.replace(".", "").isidentifier():
            results = {"*": number * value, "+": number + value, "//": number / value, "-": number - value}
            texts += [f"{site.atom} {sign} {text}" for sign, result in results.items() if result in targets]
    yield from (site.become(text, adds_a_step=True, is_fitted=True) for text in texts)


def other_arithmetic(site: Site) -> Iterator[Change]:
    node = site.node
    if not isinstance(node, ast.BinOp):
        return
    on_numbers = isinstance(site.facts.get(node), int | float)
    between = span_of(node.left).end.to(span_of(node.right).start)
    was = site.index.text_at(site.index.key_of(node), between)
    written = was.strip("() \n\\")
    signs = list(_OTHER_OPERATORS.get(type(node.op), ()))
    if on_numbers and written in ("*", "**") and site.index.text_of(node.right) == "2":
        signs.append("**" if written == "*" else "*")
    for sign in signs:
        is_product = "@" in (sign, written)
        if on_numbers != is_product or written == "/":
            yield site.spliced(f"`{sign}` in place of `{written}`", (between, was.replace(written, sign)))
    if on_numbers:
        yield from (site.become(site.index.text_of(side)) for side in (node.left, node.right))


def each_side_rounded(site: Site) -> Iterator[Change]:
    """A grid has `(h // p) * (w // p)` cells. `h * w // (p * p)` is more, unless `p` divides both."""
    node = site.node
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv)):
        return
    sides, steps = _two_factors(node.left), _two_factors(node.right)
    if sides and steps:
        counts = (
            f"({site.atom_of(side)} // {site.atom_of(step)})" for side, step in zip(sides, steps, strict=True)
        )
        yield site.become(" * ".join(counts), "each side rounded down by itself")


def _two_factors(node: ast.expr) -> tuple[ast.expr, ast.expr] | None:
    match node:
        case ast.BinOp(left, ast.Mult(), right):
            return left, right
        case ast.BinOp(left, ast.Pow(), ast.Constant(2)):
            return left, left
    return None


def counted_from_zero(site: Site) -> Iterator[Change]:
    """For classes that are numbered from 1, or that fill their table from a higher number on."""
    ranges = [probe.value.range for probe in site.conflict.cures if probe.value.range]
    if not ranges or not site.conflict.is_of_classes or site.tensor is None or is_inexact(site.tensor.dtype):
        return
    low, high = int(ranges[0].low), int(ranges[0].high)
    if low == 1 or (low > 1 and high - low + 1 == site.conflict.table_size):
        text = f"{site.atom} - {low}"
        yield site.become(text, "the classes counted from 0", adds_a_step=True, is_fitted=low == 1)
