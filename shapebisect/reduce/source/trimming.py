"""Takes from a large project the definitions that nothing names, before libcst spends seconds on each."""

import ast
import re
from collections import Counter
from collections.abc import Mapping

LARGE = 1000
"""Lines in all. A smaller project is quick to read whole."""
MOST_LINES = 20_000

_WORD = re.compile(r"\w+")


def count_lines(sources: Mapping[str, str]) -> int:
    return sum(bool(line.strip()) for source in sources.values() for line in source.split("\n"))


def trimmed(sources: Mapping[str, str]) -> dict[str, str]:
    """Their lines are left blank, so that all others keep their numbers."""
    lines = {key: source.split("\n") for key, source in sources.items()}
    mentions = Counter(word for source in sources.values() for word in _WORD.findall(source))
    left = [(key, node) for key, source in sources.items() for node in _definitions(source)]
    while True:
        kept = []
        for key, node in reversed(left):  # the rounds alternate, so a chain in either order goes at once
            span = slice(node.lineno - 1, node.end_lineno)
            own = Counter(_WORD.findall("\n".join(lines[key][span])))
            if mentions[node.name] > own[node.name]:
                kept.append((key, node))
            else:
                mentions.subtract(own)
                lines[key][span] = [""] * len(lines[key][span])
        if len(kept) == len(left):
            return {key: "\n".join(rows) for key, rows in lines.items()}
        left = kept


def _definitions(source: str) -> list[ast.FunctionDef | ast.ClassDef]:
    """Those at the top level with no decorator, which might register them somewhere."""
    try:
        body = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):
        return []
    return [
        node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.decorator_list
    ]
