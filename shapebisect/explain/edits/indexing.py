"""Another index into a tensor, or into its shape."""

import ast
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

from shapebisect.explain.conflict.replay import TensorFact
from shapebisect.explain.edits.arguments import without
from shapebisect.explain.edits.site import Change, Site
from shapebisect.facts.source import span_of

_TAKES_EVERYTHING = re.compile(r"\[(:|\.\.\.|, ?)+\]$")


def other_index(site: Site) -> Iterator[Change]:
    node = site.node
    if not isinstance(node, ast.Subscript) or not site.is_read:
        return
    if not isinstance(site.facts.get(node.value), TensorFact | tuple):
        return
    parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    splices = []
    for part in parts:
        splices += [(span_of(part).start, f"{added}, ") for added in (":", "...", "None")]
        if len(parts) > 1:
            splices.append((without(part, parts), ""))
        splices += [(span_of(part), text) for text in _others(site, part)]
    splices += [(span_of(last).end, ", None") for last in parts[-1:]]
    for splice in splices:
        text = site.index.text_with(node, [splice])
        if _TAKES_EVERYTHING.search(text):
            continue
        change = site.spliced(f"`{text}`", splice)
        # One row of a batch fits nearly anything.
        takes_one_row = splice[0] == span_of(parts[0]) and splice[1] in ("0", "-1")
        yield replace(change, is_fitted=takes_one_row)
    for part, whole_axis in itertools.permutations(parts, 2):
        text = site.index.text_of(part)
        if site.index.text_of(whole_axis) == ":" and text not in (":", "..."):
            moved = sorted([(span_of(part), ":"), (span_of(whole_axis), text)])
            yield site.spliced(f"`{site.index.text_with(node, moved)}`", *moved)


def _others(site: Site, part: ast.expr) -> list[str]:
    """A slice only ever moves by one: to cut it to fit would throw data away."""
    if not isinstance(part, ast.Slice):
        return [":", "-1:"] if site.facts.get(part) in (0, -1) else []
    if part.step is not None:
        return []
    lower, upper = (site.index.text_of(it) if it else "" for it in (part.lower, part.upper))
    if not lower and not upper:
        return ["1:", ":-1", "0", "-1"]
    if lower and upper:
        return [f"{lower}:", f":{upper}"]
    other_end = {"1:": [":-1"], ":-1": ["1:"]}.get(f"{lower}:{upper}", [])
    return [":", f"{upper}:{lower}", *other_end]
