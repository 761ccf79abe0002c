"""Another dtype."""

import ast
import re
from collections.abc import Iterator

from shapebisect.explain.conflict.replay import Other
from shapebisect.explain.edits.functions import renamed
from shapebisect.explain.edits.site import Change, Site
from shapebisect.facts.source import last_name

METHODS = {
    "float32": "float",
    "int64": "long",
    "bool": "bool",
    "float64": "double",
    "float16": "half",
    "bfloat16": "bfloat16",
    "int32": "int",
    "uint8": "byte",
}
"""For each dtype, the method that casts to it."""
CLASSES = {"float32": "FloatTensor", "int64": "LongTensor", "bool": "BoolTensor", "float64": "DoubleTensor"}


def wanted_dtypes(site: Site) -> list[str]:
    found = [probe.instead.dtype for probe in site.conflict.cures if probe.aspect == "dtype"]
    return [it for it in dict.fromkeys(found or ("float32", "int64")) if it in METHODS]


def other_dtype(site: Site) -> Iterator[Change]:
    node, fact = site.node, site.facts.get(site.node)
    function = node.func if isinstance(node, ast.Call) else None
    for dtype in wanted_dtypes(site):
        if isinstance(node, ast.Attribute) and isinstance(fact, Other) and node.attr != "dtype":
            if re.fullmatch(r"torch\.\w+", fact.text) and fact.text != f"torch.{dtype}":
                yield renamed(site, node, "long" if dtype == "int64" else dtype)
        elif isinstance(function, ast.Attribute) and site.tensor and site.tensor.dtype != dtype:
            if function.attr in METHODS.values():
                yield renamed(site, function, METHODS[dtype])
            elif function.attr in ("Tensor", *CLASSES.values()) and dtype in CLASSES:
                yield renamed(site, function, CLASSES[dtype])


def cast_added(site: Site) -> Iterator[Change]:
    """Not where a dtype is named, which can be changed instead."""
    names_one = last_name(site.node) in METHODS.values() or re.search(r"dtype=torch\.\w+\)$", site.text)
    if site.tensor is not None and not names_one:
        others = (dtype for dtype in wanted_dtypes(site) if dtype != site.tensor.dtype)
        yield from (site.followed_by(f".{METHODS[dtype]}()") for dtype in others)
