"""Strategies that damage a file, and the rule that every reader keeps."""

import copy

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from shapebisect.model.errors import UserError

seeded = settings(
    max_examples=200, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
ODD_VALUES = [None, True, -1, 2**70, 1.5, float("nan"), "", "x\ny", "\udc80", [], [[]], ["a"], {}, {"a": 1}]


def _slots(node):
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _slots(node[key])


@st.composite
def altered_json(draw, document):
    """With one value, anywhere in it, dropped or replaced."""
    document = copy.deepcopy(document)
    slots = list(_slots(document))
    parent, key = slots[draw(st.integers(0, len(slots) - 1))]
    if draw(st.integers(0, 4)):
        parent[key] = draw(st.sampled_from(ODD_VALUES))
    else:
        del parent[key]
    return document


@st.composite
def altered_bytes(draw, content):
    """With a few stretches cut out, repeated or replaced."""
    scraps = st.sampled_from(
        [b"", b"\0", b"\r", b"\n", b"\xff", b"\t", b"    ", b'"""', b"```", b">>> ", b"("]
    )
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        end = start + draw(st.integers(0, 30))
        content = content[:start] + draw(scraps | st.just(content[start:end] * 2)) + content[end:]
    return content


def result_or_one_line(read):
    try:
        return read()
    except UserError as error:
        assert len(str(error).splitlines()) == 1
        return None
