"""Finds tokens, passwords and addresses by their form, and by their value in this process's environment."""

import os
import re

_SECRET_WORD = r"secret|passw(?:or)?d|passphrase|(?:api|access|private)[_-]?key|credential"
_SECRET_VARIABLE = re.compile(rf"{_SECRET_WORD}|token(?!i[sz]|s)|_key$|_pat$", re.I)
_SHORTEST_SECRET = 8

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
    rf"""|(\b(?:Bearer|Basic) )(?=[\w+/=.-]*[\d=])[\w+/=.-]{{12,}}""",
    re.I,
)
# `x@self.net` is a product of matrices.
_EMAIL = re.compile(
    r"(?<![\w.+-])[\w.+-]+@(?!self\.)(?:[\w-]+\.)+"
    r"(?:com|org|net|edu|gov|io|ai|dev|uk|de|fr|cn|jp|kr|in|ca|ch|au|ru|nl|it|es|se|br|eu)(?![\w(\[]|\.\w)"
)
# Four numbers alone are as often a version, so an address needs a port or a private range.
_ADDRESS = re.compile(
    r"(?<![\w.=])(?!127\.|0\.0\.0\.0)(?:(?:\d{1,3}\.){3}\d{1,3}(?=\]?:\d|', \d)|192\.168\.\d+\.\d+)"
)
_DEVICE_ID = re.compile(r"\b(GPU|MIG)-[0-9a-f]{8}[0-9a-f-]*")


def without_secrets(text: str) -> str:
    for value in sorted(_secret_values(), key=len, reverse=True):
        text = text.replace(value, "<secret>")
    text = _TOKEN.sub("<secret>", text)
    text = _NAMED.sub(lambda found: found[found.lastindex or 0] + "<secret>", text)
    text = _ADDRESS.sub("<address>", _DEVICE_ID.sub(r"\1-<id>", text))
    return _EMAIL.sub(lambda found: found[0] if _in_url(found) else "<email>", text)


def _in_url(found: re.Match[str]) -> bool:
    """`user:password@host` goes with the rest of its URL."""
    return bool(re.search(r"://[^\s/]*\Z", found.string[max(0, found.start() - 200) : found.start()]))


def _secret_values() -> list[str]:
    return [
        value
        for name, value in os.environ.items()
        if len(value) >= _SHORTEST_SECRET and _SECRET_VARIABLE.search(name) and not os.path.isabs(value)
    ]
