"""Whether two messages give the same reason.

A first line such as "Error(s) in loading state_dict" covers many bugs, so the whole message is compared. What
reducing changes is left out: numbers, addresses, paths, and the code and values that a message quotes.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from shapebisect.model.failure import gist, headline, unwrapped

_QUOTES_CODE = re.compile(
    r'File "|Traceback \(most|[Oo]riginal traceback|from user code:|User (code traceback|Stack)'
    r"|While executing|Exception raised from|C\+\+ CapturedTraceback|Command:|Graph diff:|Suggested fixes:"
    r"|assert |def |class |\w+: (fallthrough )?registered at"
)
"""The start of a line after which come only a stack, source text or a table."""
_ADVICE = re.compile(
    r"For (more|debugging|extended)|Hint:|Developer debug|Set TORCH|Compile with|Search for|CUDA kernel"
)
_SENTENCE = re.compile(r"[A-Za-z]{2} [a-z]{2}")
_QUOTED = re.compile(r"""(?<!\w)(['"`]).*?\1""")
_PLAIN_WORD = re.compile(r"(?<!\S)[A-Za-z][a-z]+(?=[.,:;!]?(?:\s|$))")
_COUNTS_NO_SIZE = re.compile(r"(?<=[a-z]\[)\d(?=\])|\b\d(?=-?[dD]\b|-dim| dims)|(?<=except in dimension )\d+")
"""Which element, which rank, which axis: another number here is another mistake."""
_NAME_LIST = re.compile(r': ("[\w.]+"(?:, "[\w.]+")*)')


@dataclass(frozen=True)
class Message:
    gist: str
    exact_numbers: tuple[str, ...]
    words: frozenset[str]
    """Of the sentences after the first line. A set, since one complaint may be repeated for many things."""
    name_lists: tuple[tuple[str, ...], ...]
    """Such as the missing and the unexpected keys of a state dict."""

    @staticmethod
    def of(text: str) -> "Message":
        lines = [line.strip() for line in unwrapped(text).splitlines()]
        rest = takewhile(lambda line: not _QUOTES_CODE.match(line), lines[1:])
        sentences = [line for line in rest if _SENTENCE.search(line) and not _ADVICE.match(line)]
        lists = [found for line in sentences for found in _NAME_LIST.findall(line)]
        return Message(
            gist(text),
            tuple(_COUNTS_NO_SIZE.findall(headline(text))),
            frozenset(word for line in sentences for word in _PLAIN_WORD.findall(_QUOTED.sub("", line))),
            tuple(tuple(names.replace('"', "").split(", ")) for names in lists),
        )

    def is_kept_by(self, smaller: "Message") -> bool:
        """Whether the message of a smaller program gives this one's reason."""
        if (self.gist, self.exact_numbers, self.words) != (
            smaller.gist,
            smaller.exact_numbers,
            smaller.words,
        ):
            return False
        if len(self.name_lists) != len(smaller.name_lists):
            return False
        return all(map(self._keeps_names, self.name_lists, smaller.name_lists))

    def _keeps_names(self, names: tuple[str, ...], fewer: tuple[str, ...]) -> bool:
        """Names may go or lose parts, but for a prefix that sets their list apart, such as `module.`."""
        elsewhere = [name for other in self.name_lists if other is not names for name in other]
        prefixes = {name.partition(".")[0] for name in names} - _parts(elsewhere)
        if len(prefixes) == 1 and not prefixes <= _parts(fewer):
            return False
        return {part for part in _parts(fewer) if not part.isdigit()} <= _parts(names)


def _parts(names: Iterable[str]) -> set[str]:
    return {part for name in names for part in name.split(".")}
