"""Finds tokens, passwords and addresses by their form, and by their value in variables and arguments."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence

_SECRET_WORD = r"secret|passw(?:or)?d|passphrase|(?:api|access|private)[_-]?key|credential"
_SECRET_NAME = re.compile(rf"{_SECRET_WORD}|token(?!i[sz]|s)|[_.-](?:key|pat|pass|pwd|auth)$", re.I)
# `--pad-token` and `--label-key` name words of the user's data, which a report needs.
_CERTAIN_NAME = re.compile(_SECRET_WORD, re.I)
_SHORTEST_SECRET = 6
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/@]+)@")

_TOKEN = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
    r"|(?<![A-Za-z0-9])(?:hf_[A-Za-z0-9]{30,}|gh[opsur]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|sk-[\w-]{20,}|pypi-[\w-]{40,}|xox[a-z]-[\w-]{10,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}"
    r"|wandb_v\d_\w{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    re.S,
)
# An unbroken run with a digit in it, or a UUID; a name in code is short words between underscores.
_RANDOM = r"(?=[\w+/=-]{0,99}?(?:(?=[a-z]{0,15}\d)[a-z\d]{16}|-[\da-f]{4}-[\da-f]{12}))[\w+/=-]+(?![\w(\[])"
# In this field "token" and "key" are everyday words, so their value must also look like a secret.
_NAMED = re.compile(
    rf"""((?:{_SECRET_WORD})\w{{0,20}}['"]?\s*[=:]\s*['"])[^'"\n]+"""
    rf"""|((?:{_SECRET_WORD})\w{{0,20}}=)(?!None\b|[a-z_.]+[,)(\[])[^\s'",;&()]+"""
    rf"""|((?:{_SECRET_WORD}|token|key)['"]?\s*[=:]\s*['"]?){_RANDOM}"""
    r"""|(Authorization['"]?\s*[=:,]\s*b?['"]?(?:Token|Bearer|Basic|Key|ApiKey) )[\w+/=.:-]+"""
    rf"""|(\b(?:Bearer|Basic) )(?=[\w+/=.-]*[\d=])[\w+/=.-]{{12,}}""",
    re.I,
)
# `x@self.net` and `x@layer.weight` are products of matrices.
_EMAIL = re.compile(
    r"(?<![\w.+-])[\w.+-]+@(?!self\.|torch\.)(?:[\w-]+\.)+(?!(?:weight|bias|data|grad|mT|mH)\b)"
    r"(?:xn--[\w-]+|[^\W\d_]{2,})(?![\w(\[]|\.\w)"
)
# Four numbers alone are as often a version, so an address needs a port or a private range.
_ADDRESS = re.compile(
    r"(?<![\w.=])(?!127\.|0\.0\.0\.0)(?:(?:\d{1,3}\.){3}\d{1,3}(?=\]?:\d|', \d)|192\.168\.\d+\.\d+)"
)
_DEVICE_ID = re.compile(r"\b(GPU|MIG)-[0-9a-f]{8}[0-9a-f-]*")


def without_secrets(text: str, arguments: Sequence[str] = ()) -> str:
    """`arguments` are those of the user's program."""
    text = _TOKEN.sub("<secret>", without_secret_values(text, arguments))
    text = _NAMED.sub(lambda found: found[found.lastindex or 0] + "<secret>", text)
    text = _ADDRESS.sub("<address>", _DEVICE_ID.sub(r"\1-<id>", text))
    return _EMAIL.sub(lambda found: found[0] if _in_url(found) else "<email>", text)


def _in_url(found: re.Match[str]) -> bool:
    """`user:password@host` goes with the rest of its URL."""
    return bool(re.search(r"://[^\s/]*\Z", found.string[max(0, found.start() - 200) : found.start()]))


def without_secret_values(text: str, arguments: Sequence[str]) -> str:
    """Only those that are known for certain, so that this is safe for code too."""
    for value in sorted(set(_secret_values(arguments)), key=len, reverse=True):
        if len(value) >= _SHORTEST_SECRET and not os.path.isabs(value):
            text = text.replace(value, "<secret>")
    return text


def _secret_values(arguments: Sequence[str]) -> Iterator[str]:
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name):
            yield value
    given = [argument.partition("=")[::2] for argument in arguments]
    given += [pair for pair in itertools.pairwise(arguments) if re.fullmatch(r"-[^=]+", pair[0])]
    for name, value in given:
        looks_random = re.search(r"\d", value) or len(value) >= 4 * _SHORTEST_SECRET
        if _CERTAIN_NAME.search(name) or (_SECRET_NAME.search(name) and looks_random):
            yield value
    for text in (*os.environ.values(), *arguments):
        yield from _URL_PASSWORD.findall(text)
