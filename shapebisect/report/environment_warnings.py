"""What is plainly wrong with an environment. One rule a function."""

import re
from collections.abc import Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from shapebisect.model.environment import Distribution, Environment

_LONGEST_PROBLEM = 1500


def warnings_of(environment: Environment) -> list[str]:
    rules = (_idle_gpu, _built_for_another_torch, _installed_twice, _shadowed_torch, _numpy_too_new)
    problems = [problem[:_LONGEST_PROBLEM] for problem in environment.problems]
    return problems + [warning for rule in rules for warning in rule(environment)]


def _idle_gpu(environment: Environment) -> Iterator[str]:
    torch, system = environment.torch, environment.system
    if not (torch.version and system.gpus):
        return
    if not torch.cuda:
        kind = "was not built for CUDA" if torch.hip or torch.xpu else "is a CPU build"
        yield f"this machine has an NVIDIA GPU, but torch {torch.version} {kind}"
    elif torch.cuda_available is False and "CUDA_VISIBLE_DEVICES" not in environment.variables:
        yield f"torch was built for CUDA {torch.cuda}, but cannot use the GPU with driver {system.driver}"


def _built_for_another_torch(environment: Environment) -> Iterator[str]:
    torch = _version(environment.torch.version)
    if torch is None:
        return
    for package in environment.packages:
        reason = _unmet_requirement(package, torch) or _other_build(package, torch)
        if package.missing_symbol and not reason:
            reason = f"was compiled against another torch: it needs the symbol {package.missing_symbol}"
        if reason and package.name != "torch":
            yield f"torch is {environment.torch.version}, but {package.name} {package.version} {reason}"


def _unmet_requirement(package: Distribution, torch: Version) -> str | None:
    for text in package.needs_torch:
        try:
            wanted = Requirement(text)
        except InvalidRequirement:
            continue
        # A marker speaks of the user's interpreter, which is not ours to evaluate. And a build from
        # source, 2.5.0a0+git..., stands for its release.
        if not wanted.marker and not any(
            wanted.specifier.contains(form, prereleases=True) for form in (str(torch), torch.base_version)
        ):
            return f"requires torch{wanted.specifier}"
    return None


def _other_build(package: Distribution, torch: Version) -> str | None:
    """Reads labels such as 0.6.18+pt21cu118 and 2.5.8+cu122torch2.3cxx11abiFALSE."""
    label = package.version.partition("+")[2]
    release = re.search(r"(?:pt|torch)(\d)\.?(\d+)", label)
    if release and (int(release[1]), int(release[2])) != torch.release[:2]:
        return f"was built for torch {release[1]}.{release[2]}"
    theirs, ours = _platform(label), _platform(torch.local or "")
    if theirs and ours and theirs not in (ours, "the CPU"):
        return f"was built for {theirs}"
    return None


def _platform(label: str) -> str | None:
    # CUDA's minor versions are compatible with each other.
    if cuda := re.search(r"cu(1\d|\d)", label):
        return f"CUDA {cuda[1]}"
    return "ROCm" if "rocm" in label else "the CPU" if "cpu" in label else None


def _installed_twice(environment: Environment) -> Iterator[str]:
    versions: dict[str, list[str]] = {}
    for package in environment.packages:
        versions.setdefault(canonicalize_name(package.name), []).append(package.version)
    for name, found in versions.items():
        if len(found) > 1:
            yield f"{name} is installed {len(found)} times: {', '.join(found)}"
    for row in map(str.split, environment.conda or ()):
        name = "torch" if row[:1] == ["pytorch"] else "".join(row[:1])
        if len(row) > 1 and len(versions.get(name, ())) == 1 and _differ(row[1], versions[name][0]):
            yield f"{name} is installed twice: {row[1]} by conda, and {versions[name][0]} by pip"


def _shadowed_torch(environment: Environment) -> Iterator[str]:
    listed = [package.version for package in environment.packages if package.name == "torch"]
    if len(listed) == 1 and _differ(listed[0], environment.torch.version):
        yield f"torch {listed[0]} is installed, but `import torch` finds {environment.torch.version}"


def _numpy_too_new(environment: Environment) -> Iterator[str]:
    torch = _version(environment.torch.version)
    numpy = next((_version(each.version) for each in environment.packages if each.name == "numpy"), None)
    if torch and numpy and torch.release < (2, 3) and numpy.major >= 2:
        yield f"torch {torch} was built for NumPy 1, and cannot exchange arrays with numpy {numpy}"


def _differ(one: str | None, other: str | None) -> bool:
    first, second = _version(one), _version(other)
    return bool(first and second and Version(first.base_version) != Version(second.base_version))


def _version(text: str | None) -> Version | None:
    try:
        return Version(text or "")
    except InvalidVersion:
        return None
