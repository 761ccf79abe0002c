"""Works out how the user wrote an op, and what they called its result, from the calling bytecode."""

from __future__ import annotations

import bisect
import dis
import functools
import inspect
import sys
from types import CodeType
from typing import Any

import torch
from torch import Tensor

from .recipes import is_default
from .records import Named, Op

_BINARY = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "div truediv true_divide",
    "//": "floordiv floor_divide",
    "%": "mod remainder",
    "**": "pow",
    "@": "matmul",
    "&": "and bitwise_and",
    "|": "or bitwise_or",
    "^": "xor bitwise_xor",
    "<<": "lshift",
    ">>": "rshift",
}
_OTHERS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne", "-": "neg", "~": "invert"}
PLAIN = {
    name: symbol for table in (_BINARY, _OTHERS) for symbol, names in table.items() for name in names.split()
}
_BUILTINS = {f"__{name}__": f"builtins.{name}" for name in ("bool", "int", "float", "len", "iter", "abs")}
_BUILTINS["__array__"] = "numpy.asarray"
_SUBMODULES = "nn.functional linalg fft special sparse nn.init autograd nested distributed _C._nn"
NAMESPACES = ("torch", *(f"torch.{name}" for name in _SUBMODULES.split()))


@functools.lru_cache(maxsize=None)
def _instructions(code: CodeType) -> tuple[list[int], list[dis.Instruction]]:
    instructions = [it for it in dis.get_instructions(code) if it.opname not in ("PRECALL", "EXTENDED_ARG")]
    return [it.offset for it in instructions], instructions


def instructions_from(site: tuple[CodeType, int]) -> list[dis.Instruction]:
    """The instruction that was running at a site, and a few after it."""
    code, offset = site
    offsets, instructions = _instructions(code)
    # In Python 3.11 a call may run in its PRECALL, just before the CALL.
    precall = dis.opname[code.co_code[offset]] == "PRECALL"
    index = bisect.bisect_right(offsets, offset) - (not precall)
    return instructions[index : index + 8]


def stored_names(sites: Any) -> tuple[list[str], bool]:
    """The variables that an op's result was assigned to, and whether it was unpacked into them."""
    for site in sites[:3]:
        following = instructions_from(site)[1:]
        if following and following[0].opname == "RETURN_VALUE":
            continue
        if len(following) > 1 and following[1].opname == "STORE_ATTR":
            return [following[1].argval], False
        unpacked = bool(following) and following[0].opname == "UNPACK_SEQUENCE"
        names: list[str] = []
        for it in following[unpacked:]:
            if not it.opname.startswith(("STORE_FAST", "STORE_NAME", "STORE_DEREF", "STORE_GLOBAL")):
                break
            pair = it.argval if isinstance(it.argval, tuple) else (it.argval,)
            names += pair if it.opname == "STORE_FAST_STORE_FAST" else pair[:1]
        return names, unpacked
    return [], False


@functools.lru_cache(maxsize=None)
def _public_names() -> dict[int, str]:
    names: dict[int, str] = {}
    for namespace in NAMESPACES:
        members = vars(sys.modules.get(namespace, sys))
        for name, thing in members.items():
            if callable(thing) and (id(thing) not in names or name == getattr(thing, "__name__", None)):
                known = names.get(id(thing), "")
                if not known or known.startswith(namespace + ".") or known.rpartition(".")[2].startswith("_"):
                    names[id(thing)] = f"{namespace}.{name}"
    return names


def importable_name(thing: Any) -> str | None:
    """The shortest dotted name by which a function or class can be reached."""
    if id(thing) in _public_names():
        return _public_names()[id(thing)]
    if type(thing).__module__ == "torch._ops":
        return f"torch.ops.{thing}"
    module, qualname = getattr(thing, "__module__", None), getattr(thing, "__qualname__", "")
    own_name = getattr(thing, "__name__", "")
    if not isinstance(module, str):
        return None
    if getattr(torch._C._VariableFunctions, own_name, None) is thing:
        return f"torch._VF.{own_name}"
    parts = module.split(".")
    for length in range(1, len(parts) + 1):
        package = ".".join(parts[:length])
        for name in (qualname, own_name):
            found: Any = sys.modules.get(package)
            try:
                for attribute in name.split("."):
                    found = getattr(found, attribute)
            except Exception:  # a lazy module may fail in any way
                continue
            if found is thing or inspect.unwrap(found) is thing:
                return f"{package}.{name}"
    return None


def spell(op: Op) -> tuple[str, Any, list[Any], dict[str, Any]]:
    """The form, the name or callee, and the arguments of a function that the mode saw."""
    func, args = op.target, list(op.args)
    name = getattr(func, "__name__", "")
    kwargs = _without_defaults(func, op.kwargs)
    if op.form == "backward":  # torch has put each tensor in a tuple by now
        args = [arg[0] if type(arg) is tuple and len(arg) == 1 else arg for arg in args]
    if name in ("__get__", "__set__"):
        owner: Any = func.__self__
        attribute = getattr(owner, "__name__", None) or owner.fget.__name__
        return ("attribute" if name == "__get__" else "setattr"), attribute, args, kwargs
    if name in ("__getitem__", "__setitem__"):
        return name.strip("_"), name.strip("_"), args, kwargs
    if name == "new_tensor" and not args:  # data that enters torch, and was not kept as an argument
        return "call", Named("torch.tensor"), args, kwargs
    if name in _BUILTINS:
        return "call", Named(_BUILTINS[name]), args[:1], {}
    is_method = getattr(func, "__qualname__", "").split(".")[0] in ("Tensor", "TensorBase", "_TensorBase")
    if not is_method and getattr(Tensor, name, None) is not func:
        return "call", func, args, kwargs
    called = not op.sites or "CALL" in instructions_from(op.sites[0])[0].opname
    if not kwargs and (name.startswith("__") or not called):
        bare = name.strip("_")
        if name.startswith("__r") and bare[1:] in PLAIN:
            return "operator", PLAIN[bare[1:]], args[::-1], kwargs
        if name.startswith("__i") and bare[1:] in PLAIN:
            return "operator", PLAIN[bare[1:]] + "=", args, kwargs
        if bare in PLAIN:
            return "operator", PLAIN[bare] + ("=" if op.writes or name == bare + "_" else ""), args, kwargs
    return "method", name, args, kwargs


def _without_defaults(func: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """A function written in Python hands the mode every keyword, whether the user gave it or not."""
    if not kwargs or not inspect.isfunction(func):
        return kwargs
    defaults = _defaults(func)
    return {key: value for key, value in kwargs.items() if not is_default(value, defaults.get(key))}


@functools.lru_cache(maxsize=None)
def _defaults(func: Any) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in inspect.signature(func).parameters.items()}


def package_of(callee: Any) -> str:
    if isinstance(callee, Named):
        converts = callee.startswith("builtins.") or callee in _BUILTINS.values()  # which calls into torch
        return "torch" if converts else callee.split(".")[0]
    if type(callee).__module__ == "torch._ops":
        namespace = str(callee).split(".")[0]
        return "torch" if namespace in ("aten", "prims", "quantized", "c10d") else namespace
    return str(getattr(callee, "__module__", None) or "torch").split(".")[0]
