"""Reads a log for workflow commands, by the rules of GitHub's runner."""

import re
from typing import NamedTuple
from urllib.parse import unquote


class Command(NamedTuple):
    name: str
    properties: dict
    message: str


def commands(log):
    found, token = [], None
    for line in re.split(r"\r\n|\r|\n", log):
        parts = re.match(r"\s*::([\w-]+) ?(.*?)::(.*)", line) or re.search(r"##\[([\w-]+) ?(.*?)\](.*)", line)
        if parts is None:
            continue
        name, properties, message = parts.groups()
        if token is not None:
            token = None if name == token else token
        elif name == "stop-commands":
            token = message
        else:
            pairs = (pair.split("=", 1) for pair in properties.split(",") if pair)
            found.append(Command(name, {key: unquote(value) for key, value in pairs}, unquote(message)))
    assert token is None, "the log leaves commands switched off"
    return found
