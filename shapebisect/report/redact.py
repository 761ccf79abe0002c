"""Takes paths, names and secrets out of text that will be shown to strangers."""

import contextlib
import getpass
import os
import re
import socket
from collections.abc import Iterable, Sequence
from pathlib import Path

from shapebisect.report.secrets import without_secrets

_PUBLIC_HOST = re.compile(
    r"(?:[\w-]+\.)*(?:pytorch\.org|python\.org|numpy\.org|nvidia\.com|github\.com|readthedocs\.io"
    r"|lightning\.ai|huggingface\.co|hf\.co|hydra\.cc|gnu\.org|gcc\.gnu\.org)"
)
_PART = r"""[^\s/\\'"`<>|:;,()\[\]{}*?=\0]+"""
# A folder's name may hold a few spaces when more of the path follows; a file's name only inside quotes.
_FOLDER = rf"{_PART}(?:(?<!\.py)(?<!\.so) (?![.-]){_PART}){{0,2}}"
_START = r"(?:file://)?(?:~[\w.-]*/|/|[A-Za-z]:(?:\\+|/)|\\\\+(?=\w))"
_LOCATION = re.compile(
    r"""(?P<url>\b(?!file:)[a-z][a-z0-9+]{1,15}://[^\s'"`<>)\]]*[^\s'"`<>)\].,;:])"""
    rf"""|(?<=['"])(?P<quoted>{_START}[^\s'"/\\][^'"\n]{{0,1000}})(?=['"])"""
    rf"|(?:(?<![\w.)\]/\\>*~-])|(?<=\s-[IL]))(?P<bare>{_START}(?:{_FOLDER}[/\\]+)*{_PART}(?<!\.))"
)
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.+)|.*/lib(?:64)?/(python\d[\d.]*t?/.+)")
_TORCH_SOURCE = re.compile(
    r"/((?:aten/src|c10|torch/csrc|torch/headeronly|third_party)/.+\.(?:cpp|cu|h|mm))$"
)
_SYSTEM = re.compile(r"/(?:dev|proc|sys|lib|lib64|usr/(?:lib|lib64|bin|include|local/cuda[\d.-]*))(?:/|$)")
_CODE_FILE = re.compile(r".+\.(?:py|pyx|ipynb|c|cc|cpp|cu|cuh|h|hpp|mm|so(?:\.\d+)*|dll|pyd|dylib)")

# Names that say nothing of a person, or that code uses as words. These go only where they name an account.
_ORDINARY = re.compile(
    r".{0,4}|admin|ubuntu|debian|runner|docker|jovyan|jupyter|colab|kaggle|vscode|guest|default|localhost"
    r"|python|torch|pytorch|nvidia|conda|linux|model|train|trainer|tensor|worker|server|master|build|builder"
    r"|local|users?|owner|student|desktop|laptop|machine|compute|cluster|device|module|input|output|batch"
    r"|shape|index|linear|lightning|triton|apple|intel|fedora|centos|alpine|administrator",
    re.I,
)


class Redactor:
    """Paths under `roots` become relative, and those of installed code start at their package.

    `users` and `hosts` default to this machine's. `arguments` are the program's, and may hold secrets.
    """

    def __init__(
        self,
        roots: Sequence[Path] = (),
        *,
        arguments: Sequence[str] = (),
        users: Iterable[str] | None = None,
        hosts: Iterable[str] | None = None,
    ) -> None:
        self._arguments = arguments
        home = os.path.expanduser("~")
        forms = [form for root in roots for form in (os.path.abspath(root), os.path.realpath(root))]
        # In order, so that the first root wins; the file system's root would make every path relative.
        self._roots = [form.replace("\\", "/") for form in dict.fromkeys(forms) if Path(form).name]
        # Hidden while paths are looked for: they may hold any character, and a pattern would stop there.
        self._known = sorted({*forms, home} - {"/", "~"}, key=len, reverse=True)
        self._names = [
            *(_name_rule(name, "<host>") for name in _longest_first(_hosts() if hosts is None else hosts)),
            *(_name_rule(name, "<user>") for name in _longest_first(_users() if users is None else users)),
        ]

    def __call__(self, text: str) -> str:
        text = without_secrets(text, self._arguments)
        for index, folder in enumerate(self._known):
            text = re.sub(rf"(?<![\w.]){re.escape(folder)}(?![\w-])", f"/\ue000{index}\ue001", text)
        text = self._reveal(_LOCATION.sub(self._location, text))
        for pattern, blank in self._names:
            text = pattern.sub(rf"\g<before>{blank}", text)
        return text

    def _reveal(self, text: str, whole: bool = False) -> str:
        def folder(found: re.Match[str]) -> str:
            index = int(found[1])
            return self._known[index] if whole and index < len(self._known) else "<path>"

        return re.sub("/\ue000(\\d{1,4})\ue001", folder, text)

    def _location(self, found: re.Match[str]) -> str:
        if found["url"]:
            return _url(found["url"])
        text = found[0]
        # A list such as PATH, or a sentence that only starts with a path.
        if found["quoted"] and re.search(r"[:; ]/|: ", text[3:]):
            return _LOCATION.sub(self._location, text)
        path = re.sub(r"[\\/]+", "/", self._reveal(text, whole=True).removeprefix("file://"))
        if path.count("/") == 1 and path.startswith("/") and "\ue000" not in text and "." not in path:
            return text  # As likely a division, or a key.
        return self._path(path)

    def _path(self, path: str) -> str:
        if installed := _INSTALLED.fullmatch(path):
            return installed[1] or installed[2]
        for root in self._roots:
            if path.rstrip("/") == root:
                return "."
            if path.startswith(f"{root}/"):
                return path[len(root) + 1 :]
        if source := _TORCH_SOURCE.search(path):
            return source[1]
        if _SYSTEM.match(path):
            return path
        # The name of a file of code helps a reader; that of a data file may itself be private.
        return _from_its_package(Path(path)) if _CODE_FILE.fullmatch(Path(path).name) else "<path>"


def _from_its_package(file: Path) -> str:
    top = file
    while top.parent.name and os.path.isfile(top.parent / "__init__.py"):
        top = top.parent
    if top != file or file.name == "repro.py":
        return file.relative_to(top.parent).as_posix()
    return f"<path>/{file.name}"


def _url(url: str) -> str:
    scheme, _, rest = url.partition("://")
    address, _, query = rest.partition("?")
    host, slash, path = address.partition("/")
    host = host.rpartition("@")[2]
    if scheme in ("http", "https") and _PUBLIC_HOST.fullmatch(host):
        return f"{scheme}://{host}{slash}{path}" + (f"?{query}" if query.startswith("template=") else "")
    return f"{scheme}://<address>"


def _name_rule(name: str, blank: str) -> tuple[re.Pattern[str], str]:
    word = re.escape(name)
    if not _ORDINARY.fullmatch(name):
        return re.compile(rf"(?P<before>)(?<![^\W_]){word}(?![^\W_])"), blank
    label = r"host(?:name)?|node" if blank == "<host>" else r"user(?:name)?|login|owner"
    before = rf"""(?i:\b(?:{label}))(?:['"]?\s*[=:]\s*['"]?| ['"])"""
    if blank == "<user>":
        before += rf"|torchinductor_|pytest-of-|\b(?={word}@<host>)"
    else:
        before += rf"|(?<=\w)@(?={word}[:\s])"
    return re.compile(rf"(?P<before>{before}){word}(?![\w(-])"), blank


def _longest_first(names: Iterable[str]) -> list[str]:
    return sorted(filter(None, set(names)), key=len, reverse=True)


def _users() -> list[str]:
    names = [os.environ.get(name, "") for name in ("USER", "LOGNAME", "USERNAME", "SUDO_USER")]
    # A container's user may have no entry in the password database.
    with contextlib.suppress(ImportError, KeyError, OSError):
        names.append(getpass.getuser())
    return [*names, os.path.basename(os.path.expanduser("~")).strip("~")]


def _hosts() -> list[str]:
    # Not `getfqdn`, which asks the network.
    name = socket.gethostname()
    return [name, name.partition(".")[0]]
