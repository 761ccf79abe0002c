"""Hands pip's index to uv, which reads none of pip's settings."""

import configparser
import contextlib
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_INDEX_KEYS = ("index", "default-index", "index-url", "extra-index-url", "find-links", "no-index")


@dataclass(frozen=True)
class IndexSettings:
    variables: dict[str, str] = field(default_factory=dict)
    """Addresses go by the environment, since a password in one would show in a list of processes."""
    flags: tuple[str, ...] = ()


def index_settings() -> IndexSettings:
    """Nothing if uv has an index of its own: the user has then said what they want."""
    if _uv_has_an_index():
        return IndexSettings()
    pip = _pip_settings()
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
    wanted = {name: value for name, value in variables.items() if value and name not in os.environ}
    return IndexSettings(wanted, ("--no-index",) if no_index else ())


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


def _uv_has_an_index() -> bool:
    if any(os.environ.get("UV_" + key.upper().replace("-", "_")) for key in _INDEX_KEYS):
        return True
    for path in _uv_files():
        with contextlib.suppress(OSError, ValueError, AttributeError):
            table = tomllib.loads(path.read_text("utf-8"))
            if path.name == "pyproject.toml":
                table = table.get("tool", {}).get("uv", {})
            # An explicit index serves only the packages that the project pins to it.
            table["index"] = [each for each in table.get("index", []) if not each.get("explicit")]
            if any(table.get(key) or table.get("pip", {}).get(key) for key in _INDEX_KEYS):
                return True
    return False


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
