"""One-change variants of a reduced source. None is tried here; the first that passes explains the failure."""

import difflib
import re
from collections.abc import Callable, Container, Iterator
from dataclasses import replace as with_fields

import libcst as cst

from shapebisect.explain.variants.change import HIDES_THE_BUG
from shapebisect.model.outcome import Program
from shapebisect.model.report import Variant
from shapebisect.syntax.scopes import Scopes
from shapebisect.syntax.tree import (
    Changes,
    Line,
    Node,
    assigned,
    assignment,
    block,
    callee,
    code,
    dotted,
    fill,
    find,
    replace,
    small,
)

Edits = Iterator[tuple[Changes, str]]
"""Changes, with the words that complete "Passes ..."."""

_WRAPPERS = {"compile": "torch.compile", "script": "torch.jit.script", "trace": "torch.jit.trace"}
_FACTORIES = {"zeros", "ones", "full", "empty", "rand", "randn", "tensor"}
_VIEWS = {"t", "transpose", "permute", "expand", "expand_as", "movedim", "narrow", "unfold"}
_NO_OUT_OF_PLACE = {"requires_grad_", "copy_", "zero_", "fill_", "normal_", "uniform_", "detach_", "resize_"}


def source_variants(program: Program, aspects: Container[str] | None = None) -> Iterator[Variant]:
    """Those that say most come first. Each does all the work that the program does."""
    try:
        module = cst.parse_module(program.source)
    except cst.ParserSyntaxError:
        return
    scopes, sources = Scopes(module), {program.source}
    rules: dict[str, Callable[[Scopes], Edits]] = {
        "wrapper": _unwrapped,
        "region": _outside_regions,
        "in place": _out_of_place,
        "detach": _detached,
        "layout": _layouts,
        "type": _plain_tensors,
        "name": _keys,
        "value": _values,
        "dtype": _dtypes,
        "grad": _gradients,
        "size": _sizes,
        "keyword": _options,
    }
    for rule in (rule for aspect, rule in rules.items() if aspects is None or aspect in aspects):
        for changes, condition in rule(scopes):
            source = replace(module, changes).code
            if source not in sources:
                sources.add(source)
                yield Variant(with_fields(program, source=source), condition)


def _calls(scopes: Scopes, names: Container[str]) -> list[cst.Call]:
    return [call for call in find(scopes.module, cst.Call) if callee(call) in names]


def _tensors(scopes: Scopes) -> list[cst.Call]:
    return [call for call in _calls(scopes, _FACTORIES) if dotted(call.func).startswith("torch.")]


def _name(scopes: Scopes, node: Node) -> str:
    pair = assigned(scopes.statement(node))
    return code(pair[0] if pair and pair[1] is node else node)


def _option(call: cst.Call, name: str) -> cst.Arg | None:
    return next((argument for argument in call.args if dotted(argument.keyword) == name), None)


def _with_option(call: cst.Call, name: str, value: str) -> Changes:
    new = find(cst.parse_expression(f"f({name}={value})"), cst.Arg)[0]
    old = _option(call, name)
    return {old.value: new.value} if old else {call: call.with_changes(args=[*call.args, new])}


def _unwrapped(scopes: Scopes) -> Edits:
    for call in _calls(scopes, {"checkpoint"}):
        if call.args:
            function, *arguments = (argument for argument in call.args if not argument.keyword)
            direct = replace(
                call, {call.func: function.value, **dict.fromkeys(set(call.args) - set(arguments))}
            )
            yield {call: direct}, f"when {code(function.value)} is called directly, without checkpoint"
    for call in _calls(scopes, _WRAPPERS):
        if call.args and not call.args[0].keyword and dotted(call.func) != "re.compile":
            yield {call: call.args[0].value}, f"without {_WRAPPERS[callee(call)]}"
    for mark in find(scopes.module, cst.Decorator):
        name = callee(mark.decorator) or dotted(mark.decorator).rpartition(".")[2]
        if name in _WRAPPERS:
            yield {mark: None}, f"without {_WRAPPERS[name]}"


def _outside_regions(scopes: Scopes) -> Edits:
    for region in find(scopes.module, cst.With):
        if len(region.items) == 1 and not region.items[0].asname:
            yield {region: block(region)}, f"outside {code(region.items[0].item)}"


def _out_of_place(scopes: Scopes) -> Edits:
    for statement in find(scopes.module, Line):
        action = small(statement)
        if isinstance(action, cst.AugAssign) and dotted(action.target):
            target, operator = code(action.target), code(action.operator).strip()[:-1]
            value = fill(f"{target} {operator} {{}}", action.value)
            plain = cst.Assign([cst.AssignTarget(action.target)], value)
            yield {action: plain}, f"when {target} is not changed in place"
    for call in find(scopes.module, cst.Call):
        name = callee(call)
        if (flag := _option(call, "inplace")) and dotted(flag.value) == "True":
            yield {flag.value: cst.Name("False")}, "with inplace=False"
        elif (
            isinstance(call.func, cst.Attribute)
            and re.fullmatch(r"[a-z]\w*[^_]_", name)
            and name not in _NO_OUT_OF_PLACE
            and not scopes.is_static(call.func)
        ):
            changes: dict[Node, Node] = {call.func.attr: cst.Name(name[:-1])}
            if isinstance(outer := scopes.parent[call], cst.Expr) and dotted(call.func.value):
                changes[outer] = assignment(call.func.value.deep_clone(), call).body[0]
            yield changes, f"with {name[:-1]} in place of {name}"


def _layouts(scopes: Scopes) -> Edits:
    turned = [node for node in find(scopes.module, cst.Attribute) if node.attr.value in ("T", "mT")]
    for view in [*_calls(scopes, _VIEWS), *turned]:
        yield {view: fill("{}.contiguous()", view.deep_clone())}, f"when {_name(scopes, view)} is contiguous"


def _plain_tensors(scopes: Scopes) -> Edits:
    for call in _calls(scopes, {"as_subclass"}):
        if isinstance(call.func, cst.Attribute) and call.args:
            subclass = code(call.args[0].value)
            yield {call: call.func.value}, f"with a plain tensor in place of the subclass {subclass}"


def _dtypes(scopes: Scopes) -> Edits:
    # The tensor whose dtype had to be spelled out is the odd one.
    for call in sorted(_tensors(scopes), key=lambda call: _option(call, "dtype") is None):
        now = dtype.value if (dtype := _option(call, "dtype")) else None
        was = f", not {code(now).rpartition('.')[2]}" if now else ""
        for wanted in ("float32", "int64") if now else ("int64", "float64", "bool"):
            if dotted(now) != f"torch.{wanted}" and not (
                _option(call, "requires_grad") and "float" not in wanted
            ):
                yield (
                    _with_option(call, "dtype", f"torch.{wanted}"),
                    f"when {_name(scopes, call)} is {wanted}{was}",
                )
        if device := _option(call, "device"):
            everywhere = [
                other.value for one in find(scopes.module, cst.Call) if (other := _option(one, "device"))
            ]
            yield {value: cst.SimpleString('"cpu"') for value in [device.value, *everywhere]}, "on the CPU"
    for cast in _calls(scopes, {"double", "half", "bfloat16", "long", "int"}):
        if isinstance(cast.func, cst.Attribute):
            yield {cast.func.attr: cst.Name("float")}, f"when {code(cast.func.value)} is float32"


def _keys(scopes: Scopes) -> Edits:
    """A key that is missing, as the one most like it."""
    items = find(scopes.module, cst.DictElement)
    keys = {item.key.raw_value: item.key for item in items if isinstance(item.key, cst.SimpleString)}
    for string in find(scopes.module, cst.SimpleString):
        if string.raw_value in keys:
            continue
        for near in difflib.get_close_matches(string.raw_value, keys, 1):
            yield {string: keys[near].deep_clone()}, f"with {keys[near].value} in place of {string.value}"


def _values(scopes: Scopes) -> Edits:
    for call in _calls(scopes, {"full", "tensor"}):
        values = call.args[callee(call) == "full" :][:1]
        odd = [node for value in values for node in find(value, cst.Call) if dotted(node.func) == "float"]
        if odd:
            yield {node: cst.Float("1.0") for node in odd}, f"when {_name(scopes, call)} is finite"
        elif values and isinstance(values[0].value, cst.Integer | cst.UnaryOperation):
            yield (
                {values[0].value: cst.Integer("0")},
                f"when {_name(scopes, call)} holds 0, not {code(values[0].value)}",
            )


def _sizes(scopes: Scopes) -> Edits:
    """Never down to zero, and never a loop's count: doing nothing does not fail either."""
    sizes = [
        (call, number)
        for call in find(scopes.module, cst.Call)
        if (call in _tensors(scopes) and callee(call) != "tensor") or callee(call)[:1].isupper()
        for argument in (call.args[:1] if callee(call) == "full" else call.args)
        for number in find(argument, cst.Integer)
        if next(outer for outer in scopes.ancestors(number) if isinstance(outer, cst.Call)) is call
    ]
    present = sorted({number.evaluated_value for _, number in sizes} - {0})
    for tries in (lambda old: present, lambda old: [old + 1, old - 1]):
        for call, number in reversed(sizes):
            for new in tries(number.evaluated_value):
                if new > 0:
                    changes = {number: cst.Integer(str(new))}
                    after, name = code(replace(call, changes)), _name(scopes, call)
                    yield changes, f"with {after}" if name == code(call) else f"when {name} is {after}"


def _detached(scopes: Scopes) -> Edits:
    """What a loop carries into its next turn, cut from the graph of the turn before."""
    for loop in find(scopes.module, cst.For):
        for statement in block(loop):
            target, value = assigned(statement) or (None, None)
            if target is None or value is None:
                continue
            inputs = {name.value for name in find(value, cst.Name)}
            for name in (name.value for name in find(target, cst.Name) if name.value in inputs):
                for cut in (f"{name}.detach()", f"tuple(part.detach() for part in {name})"):
                    body = loop.body.with_changes(body=[*block(loop), cst.parse_statement(f"{name} = {cut}")])
                    yield {loop.body: body}, f"when {name} is detached after each step"


def _gradients(scopes: Scopes) -> Edits:
    """Never the loss itself, which would train nothing."""
    backwards = [call.func for call in _calls(scopes, {"backward"})]
    losses = {code(it.value) for it in backwards if isinstance(it, cst.Attribute)}
    for call in _tensors(scopes):
        name = _name(scopes, call)
        if not _option(call, "requires_grad") and not _option(call, "dtype") and name not in losses:
            yield _with_option(call, "requires_grad", "True"), f"when {name} requires grad"


def _options(scopes: Scopes) -> Edits:
    for call in (it for it in find(scopes.module, cst.Call) if it not in _tensors(scopes)):
        for argument in call.args:
            keyword = dotted(argument.keyword)
            if keyword and keyword not in (*HIDES_THE_BUG, "create_graph", "requires_grad"):
                yield {argument: None}, f"without {keyword}={code(argument.value)}"
