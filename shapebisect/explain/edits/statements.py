"""A result that is unpacked, returned or kept."""

import ast
import itertools
from collections.abc import Iterator

from shapebisect.explain.conflict.replay import Other
from shapebisect.explain.edits.site import Change, Site
from shapebisect.explain.edits.surroundings import Surroundings
from shapebisect.facts.origins.written import sources_of
from shapebisect.facts.source import span_of

LONGEST_TUPLE = 6


def unpacked(site: Site) -> Iterator[Change]:
    """One element of a tuple, where all of it is passed on."""
    fact, parent = site.facts.get(site.node), site.parent
    if (
        not isinstance(fact, tuple)
        or not isinstance(site.node, ast.Call)
        or not 1 < len(fact) <= LONGEST_TUPLE
    ):
        return
    targets = parent.targets if isinstance(parent, ast.Assign) else []
    if isinstance(parent, ast.Subscript | ast.Starred) or any(isinstance(it, ast.Tuple) for it in targets):
        return
    if any(site.facts.get(given) == fact for given in site.node.args):  # it only hands a list on
        return
    for at in (at for at, item in enumerate(fact) if item is not None and not isinstance(item, Other)):
        element = f"{site.atom}[{at}]"
        if len(targets) == 1 and isinstance(targets[0], ast.Name):
            spare = _names_for_the_rest(site, site.node, targets[0].id)
            text = ", ".join(targets[0].id if place == at else next(spare, "_") for place in range(len(fact)))
            yield Change(f"the tuple unpacked as `{text}`", ((targets[0], text),), ((site.node, element),))
        else:
            yield site.become(element, f"element {at} of the tuple")


def _names_for_the_rest(site: Site, call: ast.Call, target: str) -> Iterator[str]:
    """Names that are read and never set; else an argument that comes back, as a recurrent state does."""
    yield from site.around.never_set(call)
    fact = site.facts[call]
    assert isinstance(fact, tuple)
    for given in call.args:
        if isinstance(given, ast.Name) and given.id != target and site.facts.get(given) in fact:
            yield given.id


def unpacked_in_other_order(site: Site) -> Iterator[Change]:
    """Of the names that an assignment or a loop unpacks into."""
    for whole, value in _unpackings(site):
        for (at, one), (other_at, other) in itertools.combinations(enumerate(whole.elts), 2):
            first, second = site.index.text_of(one), site.index.text_of(other)
            if isinstance(one, ast.Starred) or isinstance(other, ast.Starred) or first == second:
                continue
            rewrites: tuple[tuple[ast.AST, str], ...]
            if value not in site.facts:
                uses = site.around.uses_of
                rewrites = (*((it, second) for it in uses(one)), *((it, first) for it in uses(other)))
            else:
                assert value is not None
                source = site.atom_of(value)
                rewrites = ((one, f"{source}[{other_at}]"), (other, f"{source}[{at}]"))
            yield Change(f"`{first}` and `{second}` swapped", ((one, second), (other, first)), rewrites)
            for given in _tuples_of_a_loader(site, whole) if value is None else ():
                a, b = given.elts[at], given.elts[other_at]
                splices = ((a, site.index.text_of(b)), (b, site.index.text_of(a)))
                does = f"`{splices[1][1]}` and `{splices[0][1]}` swapped"
                yield Change(does, splices, rewrites, is_inferred=True)


def _tuples_of_a_loader(site: Site, names: ast.Tuple) -> list[ast.Tuple]:
    """The `return`s that may have made the items of a loop: a `collate_fn`'s, and then the dataset's."""
    source = getattr(site.index.parent[names], "iter", names)
    tuples = [it for it in sources_of(source, site.around.resolver.bindings) if isinstance(it, ast.Tuple)]
    returned = [it for it in tuples if isinstance(site.index.parent[it], ast.Return)]
    return [it for it in returned if len(it.elts) == len(names.elts)][1::-1]


def _unpackings(site: Site) -> Iterator[tuple[ast.Tuple, ast.expr | None]]:
    """The tuple of names that sets this one, and what it is assigned; None for the items of a loop."""
    node, parent = site.node, site.parent
    if isinstance(node, ast.Name) and site.is_read:
        function = site.index.function_of(node)
        for binding in site.around.resolver.bindings.reaching(node.id, function, node)[0][:1]:
            whole = site.index.parent.get(binding.target)
            if binding.kind == "loop" and isinstance(whole, ast.Tuple):
                yield whole, None
    elif isinstance(parent, ast.Tuple) and len(parent.elts) <= LONGEST_TUPLE:
        statement = site.index.parent[parent]
        if isinstance(statement, ast.Assign) and parent in statement.targets:
            yield parent, statement.value


def returned(site: Site) -> Iterator[Change]:
    """For a function that runs off its end."""
    if isinstance(site.node, ast.FunctionDef):
        yield from return_statements(site.node, site.around)


def return_statements(function: ast.FunctionDef, around: Surroundings) -> Iterator[Change]:
    last, index = function.body[-1], around.resolver.index
    if isinstance(last, ast.Expr) and not isinstance(last.value, ast.Constant):
        splice = (span_of(last).start, "return ")
        yield Change("a `return`", (splice,), ((function, index.text_of(last.value)),))
    indent = index.line_of(last)[: last.col_offset]
    for text in around.left_at_end(function):
        splice = (index.end_of_line(last), f"\n{indent}return {text}")
        yield Change(f"`return {text}`", (splice,), ((function, text),))


def result_kept(site: Site) -> Iterator[Change]:
    """For a statement such as `x.float()`, which changes nothing."""
    statement = site.node
    if not (isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call)):
        return
    if isinstance(call.func, ast.Attribute) and not call.func.attr.endswith("_"):
        name = site.index.text_of(call.func.value)
        splice = (span_of(statement).start, f"{name} = ")
        yield Change(f"the result assigned to `{name}`", (splice,), ((statement, site.index.text_of(call)),))
