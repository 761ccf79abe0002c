"""Arguments swapped, added or dropped."""

import ast
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from shapebisect.explain.conflict.replay import Other
from shapebisect.explain.edits.site import Change, Site
from shapebisect.facts.source import Span, Splice, last_name, span_of

MOST_SWAPPED = 12
_AXES = ("1", "-1", "0", "2", "3")
_REDUCES = "sum|mean|max|min|argmax|argmin|amax|amin|std|var|norm|prod|logsumexp|any|all|median"
_OF_SEQUENCES = r"RNN|LSTM|GRU|MultiheadAttention|Transformer(\w+Layer)?|pad_\w*sequence|pack_padded_sequence"
_KEYWORDS = (
    (f"{_REDUCES}|cat|concat|stack|split|chunk|unbind|topk|(log_)?softmax|repeat_interleave", "dim", _AXES),
    (_REDUCES, "keepdim", ("True",)),
    ("flatten", "start_dim", ("1", "2")),
    (_OF_SEQUENCES, "batch_first", ("True",)),
    ("RNN|LSTM|GRU", "bidirectional", ("True",)),
    ("RNN|LSTM|GRU", "num_layers", ("2", "3")),
    (r"(?i).*(conv|pool).*\dd", "padding", ("1", "2", "3")),
    (r"(?i).*(conv|pool).*\dd", "stride", ("2", "1")),
    (r"(?i).*conv_?transpose\dd", "output_padding", ("1",)),
)
"""The keywords that decide a shape, for the functions that have them, with their usual values."""
_MAKES_DATA = re.compile("rand|randn|randint")
_TAKES_SIZES = re.compile("view|reshape|repeat|expand|(new_)?(zeros|ones|empty)|randn?")


def swapped(site: Site) -> Iterator[Change]:
    """Two items of a call, a tuple or an index; keywords by their values; the sides of `@`."""
    parent = site.parent
    if isinstance(parent, ast.keyword):
        parent = site.index.parent[parent]
    if isinstance(parent, ast.Call):
        items = [*parent.args, *(it.value for it in parent.keywords if it.arg)]
    elif isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.MatMult):
        items = [parent.left, parent.right]
    else:
        items = parent.elts if isinstance(parent, ast.Tuple | ast.List) and site.is_read else []
    if parent is None or site.node not in items or len(items) > MOST_SWAPPED:
        return
    # To move the failing call, or the item of a loop, only moves the failure.
    if getattr(site.index.parent.get(parent), "iter", None) is parent:
        return
    if isinstance(site.node, ast.Call) and site.node not in site.facts:
        return
    if last_name(parent) in ("Sequential", "ModuleList") or isinstance(site.facts.get(site.node), Other):
        return
    for other in items:
        first, second = sorted((site.node, other), key=span_of)
        one, two = site.index.text_of(first), site.index.text_of(second)
        both = ((first, two), (second, one))
        if one != two:
            rewrites = (
                ((parent, site.index.text_with(parent, both)),) if isinstance(other, ast.Starred) else both
            )
            are_keywords = all(isinstance(site.index.parent[it], ast.keyword) for it in (first, second))
            if are_keywords and isinstance(site.facts.get(site.node), str):  # a keyword says what it takes
                continue
            call = parent if isinstance(parent, ast.Call) else site.index.parent[parent]
            are_settings = are_keywords or (
                _MAKES_DATA.fullmatch(last_name(call)) is not None and one.isdecimal()
            )
            yield Change(f"`{one}` and `{two}` swapped", both, rewrites, is_fitted=are_settings)


def other_keywords(site: Site) -> Iterator[Change]:
    call = site.node
    if not isinstance(call, ast.Call) or not site.is_librarys_call:
        return
    name, given = last_name(call), {it.arg for it in call.keywords}
    for functions, keyword, values in _KEYWORDS:
        if keyword not in given and re.fullmatch(functions, name):
            in_sight = site.around.names(call, site.cell.scope)
            namesakes = [it for it in (keyword, f"self.{keyword}") if it in in_sight]
            for text in (f"{keyword}={value}" for value in (*namesakes, *values)):
                change = site.spliced(f"`{text}`", appended(site, call, text))
                is_an_operand = site.tensor is not None and site.tensor.shape in site.conflict.shapes
                yield replace(change, is_customary=keyword == "keepdim" and is_an_operand)
    if name == "squeeze" and not call.keywords and len(call.args) == site.is_function_call:
        yield from (site.spliced(f"`squeeze({axis})`", appended(site, call, axis)) for axis in _AXES)
    for scale in (it for it in call.keywords if it.arg == "scale_factor" and name == "interpolate"):
        for text in (f"size={it}.shape[2:]" for it in site.around.tensors(call, site.cell.scope)):
            yield site.spliced(f"`{text}`", (span_of(scale), text))
    for unwanted in call.keywords:
        if unwanted.arg and unwanted.arg not in ("device", "dim", "axis"):  # another axis is tried anyway
            text = site.index.text_of(unwanted)
            yield site.spliced(f"`{text}` dropped", (without(unwanted, _arguments(call)), ""))


def _arguments(call: ast.Call) -> list[ast.AST]:
    return sorted([*call.args, *call.keywords], key=span_of)


def appended(site: Site, call: ast.Call, text: str) -> Splice:
    given = _arguments(call)
    if not given:
        return span_of(call.func).end.to(span_of(call)), f"({text})"
    # An argument's own parentheses are not part of its span.
    rest = span_of(given[-1]).end.to(span_of(call))
    written = site.index.text_at(site.index.key_of(call), rest)
    closing = written[:-1].partition("#")[0].rfind(")") + 1
    return rest, f"{written[:closing]}, {text}{written[closing:]}"


def without(node: ast.AST, among: Sequence[ast.AST]) -> Span:
    """The text of an item of a list, with one of its commas."""
    at = among.index(node)
    if at:
        return span_of(among[at - 1]).end.to(span_of(node))
    return span_of(node).to(span_of(among[1]).start) if len(among) > 1 else span_of(node)


def other_sizes(site: Site) -> Iterator[Change]:
    """One size more or fewer, for a call that takes a shape; another order, for one that takes axes."""
    call = site.node
    if not isinstance(call, ast.Call) or not call.args or not site.is_librarys_call:
        return
    name = last_name(call)
    sizes = call.args[-1].elts if isinstance(call.args[-1], ast.Tuple | ast.List) else call.args
    if name == "permute" and 2 < len(sizes) < 5:
        for order in itertools.permutations(map(str, range(len(sizes)))):
            yield site.spliced(f"`permute({', '.join(order)})`", *zip(sizes, order, strict=True))
    if not _TAKES_SIZES.fullmatch(name) or not sizes:
        return
    subject = call.func.value if isinstance(call.func, ast.Attribute) else call
    tensor = site.tensor_of(subject)
    wanted = {*(tensor.shape if tensor else ()), *(size for pair in site.conflict.pairs for size in pair)} - {
        1
    }
    named = site.names_for(wanted)
    named += [f"*{text}" for text in site.shapes_in_sight]
    for text in ("1", "-1", *named):
        splices = [(span_of(sizes[-1]).end, f", {text}"), *((span_of(it).start, f"{text}, ") for it in sizes)]
        # A new tensor with an axis more often passes only by chance.
        grows = tensor is None
        for splice in splices:
            yield replace(
                site.spliced(f"`{text}` as a further size", splice), is_fitted=grows, adds_a_step=grows
            )
    if len(sizes) > 1 and tensor:
        yield from (
            site.spliced(f"`{site.index.text_of(it)}` dropped", (without(it, sizes), "")) for it in sizes
        )
    if tensor and isinstance(subject, ast.Name) and name in ("view", "reshape"):
        text = f"{subject.id}.size(0), -1"
        yield site.spliced(f"`{name}({text})`", (span_of(sizes[0]).to(span_of(sizes[-1])), text))
