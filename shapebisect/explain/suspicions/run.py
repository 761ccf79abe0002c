"""A surveyed run, and the questions that checks ask of it."""

import ast
from collections.abc import Iterable, Iterator
from functools import cached_property

from shapebisect.facts.source import SourceIndex, last_name, span_of
from shapebisect.model.argument import Arg, Call, Ref, Symbol
from shapebisect.model.capture import Capture
from shapebisect.model.failure import Place
from shapebisect.model.graph import Graph, Op
from shapebisect.model.value import Value

REARRANGING = {
    *("view", "viewas", "reshape", "flatten", "squeeze", "unsqueeze", "contiguous", "clone"),
    *("permute", "transpose", "t", "float", "double", "to", "cpu", "cuda"),
}
"""Ops that hand on every number unchanged, as `Run.name` spells them."""
REGRESSION_LOSSES = {"mseloss", "l1loss", "smoothl1loss", "huberloss"}
CROSS_ENTROPIES = {"crossentropy", "crossentropyloss"}
BINARY_LOSSES_OF_LOGITS = {"binarycrossentropywithlogits", "bcewithlogitsloss"}
_LOADING = (
    "load_state_dict",
    "torch.load",
    "from_pretrained",
    "pretrained=",
    "weights=",
    "hub.load",
    "deepcopy",
)
_WITHOUT_GRAD = (Symbol("torch.no_grad"), Symbol("torch.inference_mode"))


class Run:
    """The graph holds the first step, and those unlike all before. It may have gaps."""

    def __init__(self, capture: Capture) -> None:
        assert capture.trace is not None
        self.graph: Graph = capture.trace.graph
        self.survey = capture.trace.survey
        self.sources = SourceIndex(capture.sources)
        self._names = {op.id: self._plain_name(op) for op in self.graph.ops}

    def _plain_name(self, op: Op) -> str:
        return self.graph.short_title(op).replace("_", "").lower()

    def name(self, op: Op | None) -> str:
        """The same for a function, its method and its layer: `logsoftmax`."""
        return self._names[op.id] if op else ""

    def ops_named(self, *names: str) -> Iterator[Op]:
        return (op for op in self.graph.ops if self.name(op) in names and op.role != "build")

    def ops_in_role(self, role: str) -> list[Op]:
        return [op for op in self.graph.ops if op.role == role]

    def is_loss(self, op: Op) -> bool:
        name = self.name(op)
        return op.role != "build" and (name.endswith("loss") or "crossentropy" in name or name == "kldiv")

    def operands(self, op: Op) -> list[Value]:
        return self.graph.tensors(op.inputs)

    def result(self, op: Op) -> Value | None:
        return next(iter(self.graph.tensors(op.outputs)), None)

    def setting(self, op: Op, keyword: str, position: int = 0, default: Arg = None) -> Arg:
        """An argument of an op, or of its layer. The position counts from after the op's tensor."""
        build = self.graph.build_of(op)
        given = build.args if build else op.args[1:]
        return (build or op).keyword(keyword, given[position] if position < len(given) else default)

    def parameters(self, op: Op) -> list[Value]:
        """Those that an op reads, and that want a gradient."""
        return [it for it in self.graph.reads(op) if it.id in self.survey.parameters and it.requires_grad]

    def is_trained(self, op: Op) -> bool:
        """Whether it computes with a parameter that an optimizer trains."""
        return op.role in ("", "layer") and any(it.id in self.survey.trained for it in self.parameters(op))

    def has_grad_off(self, op: Op) -> bool:
        return any(isinstance(region, Call) and region.callee in _WITHOUT_GRAD for region in op.regions)

    @cached_property
    def loads_weights(self) -> bool:
        """If so, a part of a model that does not train is most often meant not to."""
        return any(word in text for text in self.sources.sources.values() for word in _LOADING)

    @cached_property
    def backwards(self) -> list[Op]:
        """Without `autograd.grad`, which trains nothing by itself."""
        return [op for op in self.ops_in_role("backward") if self.name(op) == "backward"]

    @cached_property
    def before_a_loss(self) -> set[int]:
        """The ops whose results go into a backward pass, with a gradient or without."""
        return self.graph.ancestors(self.ops_in_role("backward"))

    def with_gradient_from(self, roots: Iterable[Op]) -> list[Op]:
        """The roots, and the ops that a gradient would reach from them."""
        found = {op.id: op for op in roots}
        todo = list(found.values())
        for op in todo:
            for value in self.operands(op):
                maker = self.graph.makers.get(value.id)
                if value.requires_grad and maker and maker.id not in found:
                    found[maker.id] = maker
                    todo.append(maker)
        return todo

    def after(self, roots: Iterable[Op]) -> set[int]:
        """The roots, and the ops that compute with their results."""
        found = {op.id: op for op in roots}
        todo = list(found.values())
        for op in todo:
            for user in self.users(op):
                if user.id not in found:
                    found[user.id] = user
                    todo.append(user)
        return set(found)

    def users(self, op: Op) -> list[Op]:
        return [user for value in op.outputs for user in self.graph.users.get(value, ())]

    def maker_past(self, value: Value, names: Iterable[str]) -> Op | None:
        """The op that made a value, looking back through ops of these names."""
        maker = self.graph.makers.get(value.id)
        while maker and self.name(maker) in names and self.operands(maker):
            maker = self.graph.makers.get(self.operands(maker)[0].id)
        return maker

    def written_at(self, op: Op) -> Place | None:
        """For a layer, where it was built."""
        constructor = self.constructor_of(op)
        return self.sources.place_of(constructor) if constructor else (self.graph.build_of(op) or op).place

    def constructor_of(self, op: Op) -> ast.Call | None:
        """For a layer that was built unseen, as `nn.Sigmoid` is: the only call that can have built it."""
        build = self.graph.build_of(op)
        if op.role != "layer" or build is None or build.place is not None:
            return None
        built = [
            node
            for tree in self.sources.trees_with(self.graph.short_title(op))
            for node in ast.walk(tree)
            if isinstance(node, ast.Call) and last_name(node) == self.graph.short_title(op)
        ]
        return built[0] if len(built) == 1 else None

    def called(self, op: Op) -> str:
        layer = self.graph.values[op.callee.id] if isinstance(op.callee, Ref) else None
        title = self.graph.short_title(op)
        return f"`{layer.label}` ({title})" if layer and layer.label[:1].isalpha() else f"`{title}`"

    def node(self, op: Op | None) -> ast.AST | None:
        """The expression of an op that the user wrote."""
        if op is None or op.place is None or op.by_library:
            return None
        title = self.graph.short_title(op)
        node = self.sources.node_at(op.place, title)
        if op.role == "" and op.form in ("call", "method") and isinstance(node, ast.Call):
            # It may be the call of a model or a function of PyTorch's that ran the op.
            is_own_call = last_name(node) == title and ast.unparse(node.func) != f"self.{title}"
            return node if is_own_call else None
        return node

    def statement_text(self, place: Place) -> str:
        """The line, and the other lines of a statement that spans several."""
        lines = self.sources.sources.get(place.source_key, "").split("\n")
        first = last = place.line
        for node in ast.walk(self.sources.tree(place.source_key)):
            if isinstance(node, ast.stmt) and not hasattr(node, "body"):
                span = span_of(node)
                if span.line <= place.line <= span.end_line:
                    first, last = span.line, span.end_line
        return "\n".join(lines[first - 1 : last])


def named(value: Value, otherwise: str) -> str:
    return f"`{value.label}`" if value.label else otherwise
