"""Spells an op, or one of its arguments, as a Python expression."""

import builtins
import keyword
import re
from collections.abc import Mapping

from shapebisect.model.argument import Arg, Body, Call, Definition, Member, Opaque, Ref, Seq, Symbol, refs
from shapebisect.model.graph import Graph, Keywords, Op
from shapebisect.render.tensors import number, string

_COMES_WITH_TORCH = re.compile(
    r"(?!torch\.nn\.(attention\.|utils\.prune))"
    r"(?:builtins|torch(\.(nn|optim|autograd|linalg|fft|special|sparse|testing|jit|func|amp|cuda|ops|distributions"
    r"|backends|utils\.data|_VF|_C)\b.*)?)"
)
_RESERVED = {"torch", "numpy", "copy", *keyword.kwlist, *dir(builtins)} - {"input"}


def spell(arg: Arg, names: Mapping[int, str] | None = None) -> str:
    """One argument as source, for use in a sentence."""
    speller = Speller(Graph((), {}))
    speller.names = {**dict.fromkeys(refs(arg), "..."), **(names or {})}
    return speller.argument(arg)


class Speller:
    """Knows what each value and function is called, and notes the modules that it has used."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.names: dict[int, str] = {}
        self.functions: dict[int, str] = {}
        self.modules: set[str] = set()
        self.taken = set(_RESERVED)
        self._last_numbers: dict[str, int] = {}

    def fresh_name(self, wanted: str) -> str:
        stem = re.sub(r"\W", "_", wanted).strip("_")
        stem = stem if stem.isidentifier() else "x"
        name = stem
        while name in self.taken:
            count = self._last_numbers[stem] = self._last_numbers.get(stem, 1) + 1
            name = f"{stem}_{count}" if stem[-1].isdigit() else f"{stem}{count}"
        self.taken.add(name)
        return name

    def indices(self, path: tuple[Arg, ...]) -> str:
        return "".join(f"[{self.argument(key)}]" for key in path)

    def expression(self, op: Op) -> str:
        if op.form == "call":
            return self._call(op.callee, op.args, op.kwargs)
        first, *rest = map(self.argument, op.args)
        first = (
            f"({first})" if first.startswith("-") or (first[0].isdigit() and op.form != "operator") else first
        )
        match op.form:
            case "method":
                return self._call(Member(op.args[0], op.name), op.args[1:], op.kwargs)
            case "operator":
                return f"{first} {op.name} {self._operand(rest[0])}" if rest else op.name + first
            case "attribute":
                return f"{first}.{op.name}"
            case "setattr":
                return f"{first}.{op.name} = {rest[0]}"
            case "getitem":
                return f"{first}[{self._subscript(op.args[1])}]"
            case "setitem":
                return f"{first}[{self._subscript(op.args[1])}] = {rest[1]}"
        if "{0}" in op.name:
            return "assert " + op.name.format(first, *rest)
        return "assert " + ", ".join([f"{op.name} {first}".strip(), *rest])

    def _operand(self, text: str) -> str:
        return f"({text})" if text.startswith("2**") else text

    def _subscript(self, index: Arg) -> str:
        if isinstance(index, Seq) and index.kind == "slice":
            start, stop, step = ("" if part is None else self.argument(part) for part in index.items)
            return f"{start}:{stop}" + (f":{step}" if step else "")
        if isinstance(index, Seq) and index.kind == "tuple" and index.items:
            return ", ".join(map(self._subscript, index.items)) + ("," if len(index.items) == 1 else "")
        return self.argument(index)

    def _call(self, callee: Arg, args: tuple[Arg, ...], kwargs: Keywords) -> str:
        scripted = args[0] if callee == Symbol("torch.jit.script", "torch.jit") else None
        if isinstance(scripted, Definition) and re.search(r"^@.*script", scripted.source, re.M):
            return scripted.name  # its decorator was lifted with it
        given = [*map(self.argument, args), *(f"{key}={self.argument(value)}" for key, value in kwargs)]
        return f"{self.argument(callee)}({', '.join(given)})"

    def argument(self, arg: Arg) -> str:
        match arg:
            case Ref():
                owner = None if arg.id in self.names else self.graph.values[arg.id].owner
                return self.names[arg.id] if owner is None else self._attribute(*owner)
            case Symbol():
                if arg.module and not _COMES_WITH_TORCH.fullmatch(arg.module):
                    self.modules.add(arg.module)
                    self.taken.add(arg.module.split(".")[0])
                return arg.text.removeprefix("builtins.")
            case Seq():
                return self._sequence(arg)
            case Call():
                return self._call(arg.callee, arg.args, arg.kwargs)
            case Member():
                return f"{self.argument(arg.owner)}.{arg.name}"
            case Definition():
                return arg.name if arg.name.isidentifier() else "hook"
            case Body():
                return self.functions.get(arg.scope, "...")
            case Opaque():
                return "..."
            case str():
                return string(arg)
        return "None" if arg is None else number(arg)

    def _attribute(self, owner: int, path: str) -> str:
        return self.names[owner] + re.sub(r"\.(\d+)(?=\.|$)", r"[\1]", "." + path)

    def _sequence(self, seq: Seq) -> str:
        if seq.kind == "dict":
            pairs = (map(self.argument, pair.items) for pair in seq.items if isinstance(pair, Seq))
            return "{" + ", ".join(": ".join(pair) for pair in pairs) + "}"
        items = ", ".join(map(self.argument, seq.items))
        if seq.kind == "tuple":
            return f"({items}{',' if len(seq.items) == 1 else ''})"
        return f"[{items}]" if seq.kind == "list" else f"slice({items})"
