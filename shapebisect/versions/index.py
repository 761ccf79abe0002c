"""Finds the user's package index, in uv's settings or else in pip's.

uv is handed these alone. Others of its settings, such as `output-file` and `target`, make it write to the
user's files.
"""

import configparser
import contextlib
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_INDEX_KEYS = ("index", "default-index", "index-url", "extra-index-url", "find-links", "no-index")
_ACCESS_VARIABLES = {
    "index-strategy": "UV_INDEX_STRATEGY",
    "keyring-provider": "UV_KEYRING_PROVIDER",
    "allow-insecure-host": "UV_INSECURE_HOST",
    "native-tls": "UV_NATIVE_TLS",
    "system-certs": "UV_SYSTEM_CERTS",
    "offline": "UV_OFFLINE",
    "torch-backend": "UV_TORCH_BACKEND",
    "python-install-mirror": "UV_PYTHON_INSTALL_MIRROR",
}


@dataclass(frozen=True)
class IndexSettings:
    variables: dict[str, str] = field(default_factory=dict)
    """Addresses go by the environment, since a password in one would show in a list of processes."""
    flags: tuple[str, ...] = ()


def index_settings() -> IndexSettings:
    """A variable that the user has set stays as it is."""
    uv = _uv_settings()
    by_variable = any(os.environ.get("UV_" + key.upper().replace("-", "_")) for key in _INDEX_KEYS)
    index = _uv_index(uv) if by_variable or any(map(uv.get, _INDEX_KEYS)) else _pip_index(_pip_settings())
    access = {name: _as_variable(uv[key]) for key, name in _ACCESS_VARIABLES.items() if key in uv}
    variables = index.variables | access
    wanted = {name: value for name, value in variables.items() if value and name not in os.environ}
    return IndexSettings(wanted, index.flags)


def _as_variable(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _uv_index(uv: dict[str, Any]) -> IndexSettings:
    default, others, flat = [], [], uv.get("find-links", [])
    for index in uv.get("index", []):
        # With its name, by which uv finds its credentials.
        named = f"{index['name']}={index['url']}" if "name" in index else index["url"]
        if index.get("format") == "flat":
            flat.append(index["url"])
        elif index.get("default"):
            default.append(named)
        else:
            others.append(named)
    variables = {
        "UV_DEFAULT_INDEX": "" if os.environ.get("UV_INDEX_URL") else [*default, uv.get("index-url", "")][0],
        "UV_INDEX": " ".join([*others, *uv.get("extra-index-url", [])]),
        "UV_FIND_LINKS": ",".join(flat),
    }
    return IndexSettings(variables, ("--no-index",) if uv.get("no-index") else ())


def _pip_index(pip: dict[str, str]) -> IndexSettings:
    variables = {
        "UV_DEFAULT_INDEX": pip.get("index-url", ""),
        "UV_INDEX": " ".join(pip.get("extra-index-url", "").split()),
        # pip takes the best version of all its indexes; uv would stop at the first that has any.
        "UV_INDEX_STRATEGY": "unsafe-best-match" if pip.get("extra-index-url") else "",
        "UV_FIND_LINKS": ",".join(_existing(pip.get("find-links", "").split())),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "SSL_CERT_FILE": pip.get("cert", ""),
        "HTTPS_PROXY": pip.get("proxy", ""),
        "HTTP_PROXY": pip.get("proxy", ""),
    }
    no_index = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return IndexSettings(variables, ("--no-index",) if no_index else ())


def _existing(links: list[str]) -> list[str]:
    """pip warns of a folder that is not there, and uv stops at it."""
    expanded = map(os.path.expanduser, links)
    return [link for link in expanded if "://" in link or os.path.exists(link)]


def _pip_settings() -> dict[str, str]:
    """In pip's order: the environment over `[install]` over `[global]`, and a later file over an earlier."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _pip_files():
        parser = configparser.RawConfigParser()
        with contextlib.suppress(configparser.Error, UnicodeDecodeError):
            parser.read(path)
            for name in filter(parser.has_section, sections):
                sections[name] |= {key.replace("_", "-"): value for key, value in parser.items(name)}
    variables = {
        name.removeprefix("PIP_").lower().replace("_", "-"): value
        for name, value in os.environ.items()
        if name.startswith("PIP_") and value
    }
    return sections["global"] | sections["install"] | variables


def _pip_files() -> list[Path]:
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    name, home = "pip.ini" if os.name == "nt" else "pip.conf", Path.home()
    system = [folder / "pip" / name for folder in _system_folders()] + [Path("/etc", name)]
    folders = [home / ".pip", home / "Library/Application Support/pip", _user_folder() / "pip"]
    user = [] if named and os.path.exists(named) else [folder / name for folder in folders]
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix
    return [*system, *user, Path(active, name), *([Path(named)] if named else [])]


def _uv_settings() -> dict[str, Any]:
    """Merged as uv merges them: lists add up, and otherwise the nearest file wins, and its `pip` table."""
    merged: dict[str, Any] = {}
    for path in _uv_files():
        with contextlib.suppress(OSError, ValueError, AttributeError, LookupError, TypeError):
            table = tomllib.loads(path.read_text("utf-8"))
            if path.name == "pyproject.toml":
                table = table["tool"]["uv"]
            for key, value in _anchored(table | table.get("pip", {}), path.parent).items():
                merged[key] = (
                    merged.get(key, []) + value if isinstance(value, list) else merged.get(key, value)
                )
    return merged


def _anchored(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A relative path starts at the folder of the file that holds it."""

    def address(place: str) -> str:
        return place if "://" in place else (folder / place).absolute().as_uri()

    # An explicit index serves only the packages that the project pins to it.
    indexes = [index for index in table.get("index", []) if not index.get("explicit")]
    changes: dict[str, Any] = {"index": [index | {"url": address(index["url"])} for index in indexes]}
    for key in ("extra-index-url", "find-links"):
        changes[key] = list(map(address, table.get(key, [])))
    if "index-url" in table:
        changes["index-url"] = address(table["index-url"])
    return table | changes


def _uv_files() -> list[Path]:
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    if os.environ.get("UV_NO_CONFIG"):
        return []
    project = [Path.cwd(), *Path.cwd().parents]
    shared = [_user_folder(), *_system_folders(), Path("/etc")]
    files = [folder / name for folder in project for name in ("uv.toml", "pyproject.toml")]
    return files + [folder / "uv" / "uv.toml" for folder in shared]


def _user_folder() -> Path:
    return Path(
        os.environ.get("APPDATA" if os.name == "nt" else "XDG_CONFIG_HOME") or Path.home() / ".config"
    )


def _system_folders() -> list[Path]:
    listed = os.environ.get("PROGRAMDATA" if os.name == "nt" else "XDG_CONFIG_DIRS") or "/etc/xdg"
    return [Path(folder) for folder in listed.split(os.pathsep)]
