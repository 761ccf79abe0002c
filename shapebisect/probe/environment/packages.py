"""Installed packages, read from their metadata: pip may be absent, and Python 3.7 has no reader."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import sys
from typing import Any, Iterator

from .binaries import TorchSymbols

_RELEVANT = re.compile(
    r"torch|numpy|triton|optree|onnx|lightning|^nvidia-|^cuda|cudnn|nccl|^mkl|magma|^intel-|^onemkl|^oneccl"
    r"|^rocm|^(accelerate|apex|bitsandbytes|datasets|deepspeed|diffusers|einops|flash-attn|jax|jaxlib|peft"
    r"|safetensors|scipy|tensordict|timm|tokenizers|transformer-engine|transformers|trl|vllm|xformers)$"
)
_TORCH_REQUIREMENT = re.compile(r"torch(?![\w.-])", re.I)
_TRACKER_LABELS = ("issues", "issuetracker", "bugtracker", "tracker", "bugs", "bugreports", "issue")
_REPOSITORY = re.compile(
    r"https?://(?:www\.)?(github\.com|gitlab\.com)/([\w.-]+/[\w.-]+?)(?:\.git)?(?:[/#?]|$)"
)


class Installed:
    """One `.dist-info` or `.egg-info`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.headers: dict[str, list[str]] = {}
        for name in (os.path.join(path, "METADATA"), os.path.join(path, "PKG-INFO"), path):
            for line in _lines(name):
                if not line:  # The description follows, and is most of the file.
                    break
                key, _, value = line.partition(":")
                self.headers.setdefault(key.lower(), []).append(value.strip())
        self.name = self.all("name")[0] if self.all("name") else ""
        self.version = self.all("version")[0] if self.all("version") else "unknown"
        self.key = re.sub(r"[-_.]+", "-", self.name).lower()

    def all(self, header: str) -> list[str]:
        return self.headers.get(header, [])

    def files(self) -> list[str]:
        return [line.rsplit(",", 2)[0].strip('"') for line in _lines(os.path.join(self.path, "RECORD"))]

    def binaries(self) -> list[str]:
        folder = os.path.dirname(self.path)
        return [os.path.join(folder, file) for file in self.files() if re.search(r"\.so(\.\d+)*$", file)]

    def provides(self, module: str) -> bool:
        if module in _lines(os.path.join(self.path, "top_level.txt")):
            return True
        return any(re.split(r"[/.]", file)[0] == module for file in self.files())

    def tracker(self) -> str | None:
        urls = {}
        for entry in self.all("project-url"):
            label, _, url = entry.partition(",")
            urls[re.sub(r"[\W_]", "", label).lower()] = url.strip()
        for label in _TRACKER_LABELS:
            if label in urls:
                return urls[label]
        labels = ("source", "sourcecode", "repository", "github", "code", "homepage")
        for url in [urls[label] for label in labels if label in urls] + self.all("home-page"):
            found = _REPOSITORY.match(url)
            if found:
                return "https://{}/{}/issues".format(*found.groups())
        return None


def installed() -> Iterator[Installed]:
    for folder in dict.fromkeys(os.path.realpath(entry) for entry in sys.path if entry):
        for name in _listing(folder):
            if name.endswith((".dist-info", ".egg-info")) or name == "EGG-INFO":
                found = Installed(os.path.join(folder, name))
                # pip renames what it is about to delete to `~name`, and an interrupt leaves that behind.
                if found.name and not name.startswith("~"):
                    yield found


def relevant_distributions(torch_folder: str | None) -> list[dict[str, Any]]:
    """The well-known packages, and any other that is compiled against torch."""
    symbols = TorchSymbols(torch_folder)
    rows: list[dict[str, Any]] = []
    seen = set()
    for each in installed():
        # An editable install leaves a second copy of its metadata beside its source.
        if each.path.endswith(".egg-info") and (each.key, each.version) in seen:
            continue
        seen.add((each.key, each.version))
        needs = [text for text in each.all("requires-dist") if _TORCH_REQUIREMENT.match(text)]
        known = bool(_RELEVANT.search(each.key))
        could_link = each.key != "torch" and not each.key.startswith("nvidia-") and (known or needs)
        wanted = symbols.wanted_by(each.binaries()) if could_link else set()
        if known or wanted:
            rows.append(
                {
                    "name": each.name,
                    "version": each.version,
                    # `torch @ URL` could hold a path or a password.
                    "needs_torch": [text for text in needs if "@" not in text and "extra" not in text],
                    "missing_symbol": symbols.first_missing(wanted),
                }
            )
    return rows


def conda_packages() -> list[str] | None:
    """Rows like those of `conda list`, which takes seconds and need not be on the path."""
    folder = os.path.join(sys.prefix, "conda-meta")
    if not os.path.isdir(folder):
        return None
    records = [name[: -len(".json")].rsplit("-", 2) for name in _listing(folder) if name.endswith(".json")]
    return ["{:25} {:15} {}".format(*row) for row in records if len(row) == 3 and _RELEVANT.search(row[0])]


def package_facts(import_name: str) -> dict[str, str | None]:
    """The fields of `Package` for the distribution that provides a module."""
    module = import_name.split(".")[0]
    everything = list(installed())
    named = [each for each in everything if each.key == module.replace("_", "-").lower()]
    owner = (
        next((each for each in named + everything if each.provides(module)), None)
        or next(iter(named), None)
        or next((each for each in everything if _is_editable_home_of(each, module)), None)
    )
    if owner is None:
        return {"name": module}
    return {"name": owner.name, "version": owner.version, "tracker": owner.tracker()}


def _is_editable_home_of(distribution: Installed, module: str) -> bool:
    from urllib.parse import urlparse
    from urllib.request import url2pathname

    try:
        source = json.loads("".join(_lines(os.path.join(distribution.path, "direct_url.json"))))
        spec = importlib.util.find_spec(module)
        home = url2pathname(urlparse(source["url"]).path) if source["dir_info"]["editable"] else ""
    except (ImportError, KeyError, TypeError, ValueError):
        return False
    origin = (spec.origin if spec else None) or ""
    return bool(home) and origin.startswith(os.path.join(home, "")) and "-packages" not in origin


def _listing(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder), key=str.lower)
    except OSError:
        return []


def _lines(path: str) -> Iterator[str]:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            for line in file:
                yield line.rstrip("\n")
    except OSError:
        return
