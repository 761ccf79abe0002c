"""A wrong size in a YAML, JSON or TOML file."""

import re
from collections.abc import Iterator

from benchmarks.slips.kinds.sizes import other_numbers
from benchmarks.slips.slip import Slip

SUFFIXES = (".yaml", ".json", ".toml")
KIND = "wrong-width-in-config"
SETTING = re.compile(r"""(\s*"?\w+"?\s*[:=]\s*)(\d+)(,?\s*(?:#.*)?)""")


def wrong_settings(file: str, text: str) -> Iterator[Slip]:
    for line, old in enumerate(text.split("\n"), start=1):
        if setting := SETTING.fullmatch(old):
            for number in other_numbers(int(setting[2])):
                yield Slip(KIND, file, line, old, f"{setting[1]}{number}{setting[3]}", [line], [line])
