"""What is installed in the user's interpreter, and on their machine."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class TorchBuild:
    """None stands for what could not be learned."""

    version: str | None = None
    git_version: str | None = None
    debug: bool | None = None
    cuda: str | None = None
    hip: str | None = None
    xpu: str | None = None
    cuda_available: bool | None = None
    xpu_available: bool | None = None
    mps_available: bool | None = None
    xnnpack_available: bool | None = None
    cudnn: str | None = None
    """The version that torch loaded, which is seldom the system's."""
    hip_runtime: str | None = None
    miopen: str | None = None
    devices: str | None = None
    cpu_capability: str | None = None


@dataclass(frozen=True)
class System:
    os: str | None = None
    gcc: str | None = None
    clang: str | None = None
    cmake: str | None = None
    libc: str | None = None
    python: str | None = None
    platform: str | None = None
    nvcc: str | None = None
    gpus: str | None = None
    driver: str | None = None
    cpu: str | None = None


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    needs_torch: tuple[str, ...] = ()
    """Its requirements on torch, as its metadata spells them."""
    missing_symbol: str | None = None
    """A C++ symbol that its binaries take from torch, and that this torch lacks."""


@dataclass(frozen=True)
class Package:
    """A package that a bug can be reported to."""

    name: str
    version: str | None = None
    tracker: str | None = None


@dataclass(frozen=True)
class Environment:
    torch: TorchBuild = TorchBuild()
    system: System = System()
    packages: tuple[Distribution, ...] = ()
    """In the order of `sys.path`: of two with one name, the first is the one that is imported."""
    conda: tuple[str, ...] | None = None
    """None outside a conda environment."""
    variables: Mapping[str, str] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    """What went wrong while asking: how `import torch` failed, a command that did not answer."""

    def to_json(self) -> dict[str, Any]:
        packages = [asdict(each) | {"needs_torch": list(each.needs_torch)} for each in self.packages]
        return {
            "torch": asdict(self.torch),
            "system": asdict(self.system),
            "packages": packages,
            "conda": None if self.conda is None else list(self.conda),
            "variables": dict(self.variables),
            "problems": list(self.problems),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Environment":
        """Keys that are missing or unknown are let pass. Raises ValueError on any other shape."""
        try:
            return cls(
                torch=TorchBuild(**_facts(TorchBuild, data.get("torch", {}))),
                system=System(**_facts(System, data.get("system", {}))),
                packages=tuple(map(_distribution, data.get("packages", ()))),
                conda=None if data.get("conda") is None else tuple(map(str, data["conda"])),
                variables={str(name): str(value) for name, value in data.get("variables", {}).items()},
                problems=tuple(map(str, data.get("problems", ()))),
            )
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError("the description of the environment is malformed") from error


def _facts(kind: type[TorchBuild] | type[System], data: Mapping[str, Any]) -> dict[str, Any]:
    known = {each.name: each.type for each in fields(kind) if data.get(each.name) is not None}
    return {name: (bool if hint == bool | None else str)(data[name]) for name, hint in known.items()}


def _distribution(data: Mapping[str, Any]) -> Distribution:
    symbol = data.get("missing_symbol")
    needs = tuple(map(str, data.get("needs_torch", ())))
    return Distribution(str(data["name"]), str(data["version"]), needs, str(symbol) if symbol else None)
