"""Reads the part of a capture that holds Python's variables."""

from collections.abc import Callable, Collection
from typing import Any

from shapebisect.model.argument import Arg, Call, Opaque, Ref
from shapebisect.model.failure import Place
from shapebisect.model.variables import Held, ModuleCall, Names, Object, ObjectRef, Sized, SizeRead, Variables
from shapebisect.target.validation import Json, build, checked


class VariablesReader:
    def __init__(
        self,
        raw: Json,
        values: Collection[int],
        stack: Callable[[list[int]], tuple[Place, ...]],
        argument: Callable[[Any], Arg],
    ) -> None:
        self.raw, self.values, self.stack, self.argument = raw, values, stack, argument

    def variables(self) -> Variables:
        raw = self.raw
        reads = [build(SizeRead, it, stack=self.stack(it["stack"])) for it in raw["size_reads"]]
        return Variables(
            self.stack(raw["stack"]),
            tuple(map(self._names, raw["frames"])),
            {key: self._names(names) for key, names in raw["globals"].items()},
            tuple(map(self._object, raw["objects"])),
            tuple(map(self._call, raw["calls"])),
            tuple(read for read in reads if read.value in self.values),
        )

    def _object(self, raw: Json) -> Object:
        recipe = self.argument(raw.get("recipe"))
        return build(
            Object,
            raw,
            attributes=self._names(raw.get("attributes", {})),
            stack=self.stack(raw.get("stack", [])),
            frames=tuple(map(self._names, raw.get("frames", ()))),
            recipe=recipe if isinstance(recipe, Call) else None,
        )

    def _call(self, raw: Json) -> ModuleCall:
        held = {key: self._held(raw[key]) for key in ("module", "args", "result")}
        return build(
            ModuleCall, raw, stack=self.stack(raw["stack"]), kwargs=self._names(raw["kwargs"]), **held
        )

    def _names(self, raw: Json) -> Names:
        return {name: self._held(held) for name, held in raw.items()}

    def _held(self, raw: Any) -> Held:
        match raw:
            case {"object": int(index)} if 0 <= index < len(self.raw["objects"]):
                return ObjectRef(index)
            case {"sized": [str(kind), shape]}:
                return Sized(kind, checked(shape, tuple[int, ...]))
            case {"list": list(items)}:
                return [self._held(item) for item in items]
            case {"tuple": list(items)}:
                return tuple(self._held(item) for item in items)
            case {"dict": list(pairs)}:
                return {checked(key, str | int): self._held(item) for key, item in pairs}
        held = self.argument(raw)
        return Opaque("Tensor") if isinstance(held, Ref) and held.id not in self.values else held
