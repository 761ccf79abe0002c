"""A call replaced by one that is easily taken for it, or dropped."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.edits.site import Change, Site
from shapebisect.facts.source import span_of

_LOOK_ALIKES = (
    ("cat", "stack"),
    ("squeeze", "unsqueeze"),
    ("view", "reshape", "permute"),
    ("permute", "transpose"),
    ("dot", "mm", "bmm", "matmul", "mul"),
    ("repeat", "expand"),
    ("split", "chunk"),
    ("max", "argmax", "amax"),
    ("min", "argmin", "amin"),
    ("Conv2d", "ConvTranspose2d"),
    ("zeros", "zeros_like"),
    ("ones", "ones_like"),
    ("randn", "randn_like"),
    ("MaxPool2d", "AdaptiveMaxPool2d"),
    ("AvgPool2d", "AdaptiveAvgPool2d"),
)
_ONLY_REARRANGES = re.compile(r"(un)?squeeze|transpose|permute|t|flatten|view|reshape|arg(max|min)|mean|sum")
_ONLY_CASTS = re.compile(r"float|double|half|long|int|bool|byte|type|item|numpy|tolist")


def sibling_function(site: Site) -> Iterator[Change]:
    call = site.node
    if (
        not isinstance(call, ast.Call)
        or not isinstance(call.func, ast.Attribute)
        or not site.is_librarys_call
    ):
        return
    name = call.func.attr
    others = [it for group in _LOOK_ALIKES if name in group for it in group]
    if re.search(r"\dd$", name):
        others += [f"{name[:-2]}{rank}d" for rank in (1, 2, 3)]
    is_unpacked = any(isinstance(it, ast.Tuple) for it in getattr(site.parent, "targets", ()))
    if is_unpacked and name in ("max", "min"):  # their look-alikes give one tensor
        return
    for other in dict.fromkeys(others):
        if other != name:
            # These take an input of any size, and so show nothing by passing.
            takes_any_size = other.startswith(("Adaptive", "ConvTranspose"))
            yield replace(renamed(site, call.func, other), is_fitted=takes_any_size)


def renamed(site: Site, function: ast.Attribute, name: str) -> Change:
    end = span_of(function).end
    old = end._replace(column=end.column - len(function.attr.encode()))
    return site.spliced(f"`{name}` in place of `{function.attr}`", (old, name))


def call_dropped(site: Site) -> Iterator[Change]:
    """Only a call that moves, sums or casts numbers: to drop any other is to drop a part of the model."""
    node = site.node
    method = node.func if isinstance(node, ast.Call) else node
    if (
        not isinstance(method, ast.Attribute)
        or site.tensor_of(method.value) is None
        or node not in site.facts
    ):
        return
    is_attribute = method is node and method.attr in ("T", "mT", "shape", "device", "dtype")
    if is_attribute or _ONLY_REARRANGES.fullmatch(method.attr) or _ONLY_CASTS.fullmatch(method.attr):
        dropped = site.index.text_at(site.index.key_of(node), span_of(method.value).end.to(span_of(node)))
        yield site.become(site.index.text_of(method.value), f"`{dropped.lstrip(') ').strip()}` dropped")
