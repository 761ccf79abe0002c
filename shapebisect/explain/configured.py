"""For a layer that a library built: the user's setting that gave it a size."""

import ast
import re

from shapebisect.explain.case import Case
from shapebisect.explain.spots import Spot
from shapebisect.facts.origins.bindings import Bindings
from shapebisect.facts.origins.written import sources_of


def setting_of_size(case: Case, size: int, bindings: Bindings) -> Spot[ast.keyword] | None:
    """A keyword with that value, of the call that built the failing layer or of a config given to it."""
    build = case.graph.build_of(case.fault) if case.fault else None
    call = case.code.call(build.place) if build and build.by_library else None
    if call is None or case.fault is None:
        return None
    written = (node for source in sources_of(call.node, bindings) for node in ast.walk(source))
    keywords = [it for it in written if isinstance(it, ast.keyword) and _is_number(it.value, size, bindings)]
    layer = _words(case.called(case.fault))
    best = max(keywords, key=lambda it: len(_words(it.arg or "") & layer), default=None)
    return call.part(best) if best else None


def _is_number(node: ast.expr, number: int, bindings: Bindings) -> bool:
    sources = sources_of(node, bindings)
    is_handed_on = all(isinstance(it, ast.Name | ast.Constant) for it in sources)
    return is_handed_on and any(isinstance(it, ast.Constant) and it.value == number for it in sources)


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", name))
