"""Renders a graph as the script that is both tested and shipped."""

import re
import weakref
from dataclasses import dataclass
from functools import cached_property

from shapebisect.model.argument import (
    Arg,
    Body,
    Definition,
    Ref,
    Seq,
    Symbol,
    paths,
    refs,
)
from shapebisect.model.failure import Place
from shapebisect.model.graph import Graph, Op
from shapebisect.model.outcome import Program
from shapebisect.model.value import Value, is_inexact
from shapebisect.render.contrast import unfolded
from shapebisect.render.expressions import Speller
from shapebisect.render.tensors import construct, needs_file, shape_text, stored_bytes

_RANDOM = re.compile(r"rand|ropout|bernoulli|multinomial|normal_?$|uniform_|poisson|gumbel|rrelu|^r?sample")


@dataclass
class Script:
    lines: list[tuple[str, str]]
    """Each line's code and its comment."""
    line_of: dict[int, int]
    """The line of each op, from 1."""
    names: dict[int, str]
    files: tuple[tuple[str, bytes], ...]
    confined: bool

    @cached_property
    def program(self) -> Program:
        """Without comments, which differ between candidates that are the same."""
        return Program("".join(code + "\n" for code, _ in self.lines), self.files, self.confined)

    @property
    def commented(self) -> Program:
        text = "".join(f"{code}  # {note}\n" if note else code + "\n" for code, note in self.lines)
        return Program(text, self.files, self.confined)


_rendered: "weakref.WeakKeyDictionary[Graph, Script]" = weakref.WeakKeyDictionary()


def render(graph: Graph) -> Script:
    if graph not in _rendered:
        _rendered[graph] = _Writer(unfolded(graph) if graph.contrast else graph).script()
    return _rendered[graph]


def _where(place: Place | None) -> str:
    if place is None:
        return ""
    outside = place.file.startswith(("..", "/")) or ":" in place.file
    text = str(place) if place.cell or not outside else f"{re.split(r'[/]', place.file)[-1]}:{place.line}"
    return text if text.isprintable() else ascii(text)


def _note(*parts: str) -> str:
    return ", ".join(filter(None, parts))


class _Writer(Speller):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.definitions = {
            node.source: None for op in graph.ops for node in op.nodes if isinstance(node, Definition)
        }
        self.hooks = [hook for op in graph.ops for it in op.outputs for hook in graph.values[it].hooks]
        self.definitions |= {hook.source: None for hook in self.hooks if isinstance(hook, Definition)}
        self.taken |= set(
            re.findall(r"^(?:class |def |import |from \S+ import )?(\w+)", "\n".join(self.definitions), re.M)
        )
        self.taken |= set(re.findall(r" as (\w+)", "\n".join(self.definitions)))
        self.body: list[tuple[str, str, list[int]]] = []
        self.files: list[tuple[str, bytes]] = []
        self.pending: list[int] = []
        self.modes: dict[int, bool] = {}

    def script(self) -> Script:
        graph = self.graph
        self._inputs()
        early = [op for op in graph.ops if op.role == "build" and self._can_come_first(op)]
        for op in sorted(early, key=lambda op: any(map(graph.is_attribute, op.inputs))):
            self._statement(op, "")
        first = {op.id for op in early}
        self._block([op for op in graph.ops if not op.scope and op.id not in first], "", ())
        setup = [line for switch in graph.switches for line in self.argument(switch).split("\n")]
        head = self._header() + (["torch.manual_seed(0)"] if self._is_random() else []) + setup
        line_of = {op: len(head) + index for index, row in enumerate(self.body, 1) for op in row[2]}
        lines = [(line, "") for line in head] + [(code, note) for code, note, _ in self.body]
        # Torch's ops touch no file; the user's code and a package's may.
        confined = bool(self.definitions) or any(op.package != "torch" for op in graph.ops)
        return Script(lines, line_of, self.names, tuple(self.files), confined)

    def _emit(self, code: str) -> None:
        self.body.append((code, "", []))

    def _can_come_first(self, op: Op) -> bool:
        return op.body is None and not any(value in self.graph.makers for value in op.inputs)

    def _header(self) -> list[str]:
        imports = {f"import {module}" for module in self.modules}
        if self.graph.switches or any("torch." in code for code, _, _ in self.body):
            imports.add("import torch")
        blocks = []
        for source in self.definitions:
            lines = source.strip().splitlines()
            imports |= {line for line in lines if line.startswith(("import ", "from "))}
            rest = "\n".join(line for line in lines if not line.startswith(("import ", "from ")))
            blocks += ["", "", *rest.strip().splitlines()]
        header = sorted(imports, key=lambda line: (line.startswith("from "), line))
        if blocks:
            return [*header, *blocks, "", ""]
        return [*header, ""] if header else []

    def _is_random(self) -> bool:
        graph = self.graph
        has_weights = any(value.parts for value in graph.values.values())
        # Weights are random too, but matter only where values do.
        values_matter = graph.by_id[graph.raiser].role == "check" or any(
            not is_inexact(value.dtype) and value.id in graph.users
            for op in graph.ops
            for value in graph.tensors(op.outputs)
        )
        return (
            graph.seeded
            or (has_weights and values_matter)
            or any(value.fill.kind in ("rand", "randn") for value in graph.inputs)
            or any(_RANDOM.search(graph.short_title(op)) for op in graph.ops)
        )

    def _name(self, value: Value, otherwise: str) -> str:
        last = value.path.rpartition(".")[2]
        self.names[value.id] = self.fresh_name(value.name or (last if last.isidentifier() else otherwise))
        return self.names[value.id]

    def _inputs(self) -> None:
        graph = self.graph
        written = {graph.values[it].storage for op in graph.ops for it in op.writes}
        for value in graph.inputs:
            users = graph.users[value.id]
            keywords = [key for op in users for key, arg in op.kwargs if arg == Ref(value.id)]
            plain = "x" if is_inexact(value.dtype) else "mask" if value.dtype == "bool" else "index"
            name = self._name(value, next(iter(keywords), plain))
            file = f"data/{name}.bin"
            if needs_file(value):
                self.files.append((file, stored_bytes(value)))
            as_leaf = any(op.name == "grad" or op.role == "build" for op in users)
            text = construct(value, file, as_leaf, value.storage in written and not value.leaf)
            was = f"was {shape_text(value.was)}" if value.was is not None and value.was != value.shape else ""
            self.body.append((f"{name} = {text}", _note(was, _where(next(iter(value.stack), None))), []))

    def _block(self, ops: list[Op], indent: str, outer: tuple[Arg, ...]) -> None:
        entered: tuple[Arg, ...] = ()
        for op in ops:
            regions = entered if op.role == "build" else tuple(it for it in op.regions if it not in outer)
            shared = next(
                (at for at, pair in enumerate(zip(entered, regions, strict=False)) if pair[0] != pair[1]),
                None,
            )
            for depth in range(min(len(entered), len(regions)) if shared is None else shared, len(regions)):
                opener = "if" if isinstance(regions[depth], Symbol) else "with"
                self._emit(f"{indent}{'    ' * depth}{opener} {self.argument(regions[depth])}:")
            entered = regions
            inner = indent + "    " * len(regions)
            if op.body is not None:
                callers = [user for value in op.outputs for user in self.graph.users.get(value, ())]
                self._function(
                    op.body, inner, (callers[-1] if op.role == "build" and callers else op).regions
                )
            self._statement(op, inner)

    def _function(self, body: Body, indent: str, outer: tuple[Arg, ...]) -> None:
        name = self.functions[body.scope] = self.fresh_name("fn")
        values, inner = self.graph.values, indent + "    "
        params = [
            self._name(values[it.id], "x") if isinstance(it, Ref) else self.fresh_name("arg")
            for it in body.params
        ]
        if self.body and not indent:
            self._emit("")
        self._emit(f"{indent}def {name}({', '.join(params)}):")
        for param, structure in zip(params, body.params, strict=True):
            self.names |= {value: param + self.indices(path) for value, path in paths(structure)}
        self._block([op for op in self.graph.ops if op.scope == body.scope], inner, outer)
        if body.result is not None or self.body[-1][0].endswith(":"):
            self.body.append((f"{inner}return {self.argument(body.result)}", "", self.pending))
            self.pending = []
        if not indent:
            self._emit("")

    def _statement(self, op: Op, indent: str) -> None:
        graph = self.graph
        self._set_mode(op, indent)
        text = self.expression(op)
        used = [(value, path) for value, path in paths(op.result) if value in graph.users]
        if op.renames:
            self.names |= dict.fromkeys(op.outputs, self.argument(op.args[0]))
        elif len(used) == 1 and self._is_inlined(op, used[0][0]):
            user = graph.users[used[0][0]][0]
            is_argument = user.form == "call" or (user.form == "method" and user.args[0] != Ref(used[0][0]))
            text = f"({text})" if op.form == "operator" and not is_argument else text
            self.names[used[0][0]] = text + self.indices(used[0][1])
            self.pending.append(op.id)
            return
        elif used or op.role == "build":
            text = self._assignment(op, used or list(paths(op.result)), text)
        numbers = [arg for arg in op.was or () if type(arg) is int]
        changed = op.role == "build" and numbers != [arg for arg in op.args if type(arg) is int]
        was = f"was {graph.short_title(op)}({', '.join(map(str, numbers))})" if changed else ""
        self.body.append((indent + text, _note(was, _where(op.place)), [*self.pending, op.id]))
        self.pending = []
        for value in op.outputs:
            for hook in graph.values[value].hooks:
                self._emit(f"{indent}{self.names[value]}.register_full_backward_hook({self.argument(hook)})")

    def _is_inlined(self, op: Op, value: int) -> bool:
        """An op that was added, or a nameless part of a line, joins the one statement that uses it."""
        graph = self.graph
        user, *others = graph.users[value]
        if others or user.inputs.count(value) > 1 or graph.values[value].name or self._may_be_changed(op):
            return False
        if (user.regions, user.scope) != (op.regions, op.scope) and not (
            user.body and user.body.scope == op.scope
        ):
            return False
        if op.was is None:
            return True
        between = graph.ops[graph.ops.index(op) : graph.ops.index(user) + 1] if graph.compact else ()
        in_one_line = bool(between) and all(it.place == op.place and not it.writes for it in between)
        apart = graph.fault == op.id or (user.id == graph.raiser and user.role != "check")
        return in_one_line and not apart and op.role != "build"

    def _may_be_changed(self, op: Op) -> bool:
        """Whether its operand could be written before the statement that it would join."""
        return op.role == "source" and any(it.writes or it.role == "step" for it in self.graph.ops)

    def _assignment(self, op: Op, used: list[tuple[int, tuple[Arg, ...]]], text: str) -> str:
        values = self.graph.values
        if op.role == "build":
            layer, title = values[used[0][0]], self.graph.short_title(op)
            calls = [call for call in self.graph.users.get(layer.id, ()) if call.role == "layer"]
            self.modes[layer.id] = calls[0].training if calls else True
            text += "" if self.modes[layer.id] else ".eval()"
            text += (
                ".requires_grad_(False)"
                if any(values[it].owner for it in layer.parts) and not layer.requires_grad
                else ""
            )
            return f"{self._name(layer, title.lower() if len(title) < 12 else 'layer')} = {text}"
        if len(used) == 1:
            return f"{self._name(values[used[0][0]], 'out')} = {text}{self.indices(used[0][1])}"
        if all(type(key) is int for _, path in used for key in path):
            return f"{self._pattern(op.result)} = {text}"
        whole = self.fresh_name("out")
        self.names |= {value: whole + self.indices(path) for value, path in used}
        return f"{whole} = {text}"

    def _pattern(self, result: Arg, nested: bool = False) -> str:
        if not any(value in self.graph.users for value in refs(result)):
            return "_"
        if not isinstance(result, Seq):
            return self._name(self.graph.values[refs(result)[0]], "out")
        parts = [self._pattern(item, nested=True) for item in result.items]
        # How many pieces a split gives changes with the sizes.
        while parts[-2:] in (["_", "_"], ["_", "*_"]):
            parts[-2:] = ["*_"]
        text = ", ".join(parts) + ("," if len(parts) == 1 else "")
        return f"({text})" if nested else text

    def _set_mode(self, op: Op, indent: str) -> None:
        if op.role == "layer" and isinstance(op.callee, Ref) and self.modes.get(op.callee.id) != op.training:
            self.modes[op.callee.id] = op.training
            self._emit(f"{indent}{self.names[op.callee.id]}.{'train' if op.training else 'eval'}()")
