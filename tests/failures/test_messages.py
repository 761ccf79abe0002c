"""Which two messages give the same reason."""

import pytest

from shapebisect.failures import kind_of
from shapebisect.model.failure import Failure
from shapebisect.model.outcome import Outcome

LOADING = """Error(s) in loading state_dict for {}:
\tMissing key(s) in state_dict: {}.
\tUnexpected key(s) in state_dict: {}."""
PREFIXED = LOADING.format("Net", '"fc.0.weight", "fc.0.bias"', '"module.fc.0.weight", "module.fc.0.bias"')
EINOPS = ' Error while processing pattern "b (h w) -> b h w".\n Input tensor shape: torch.Size([{}]).\n {}'
UNSUPPORTED = """Attempted to wrap RNN, GRU, or LSTM
  Explanation: Dynamo does not support RNN, GRU, or LSTM.
  Developer debug context: {0}

from user code:
   File "{1}", line 3, in forward
    h = self.rnn(x)  # {0} is what we call here
"""
SAME = [
    (PREFIXED, LOADING.format("Linear", '"weight"', '"module.weight"')),
    (
        EINOPS.format("8, 10", "Cannot divide 10 by 3"),
        EINOPS.format("1, 3", "Cannot divide 3 by 2"),
    ),
    (UNSUPPORTED.format("the big layer", "/a/train.py"), UNSUPPORTED.format("a small one", "repro.py")),
    ("Expected hidden[0] size (2, 5, 9), got [2, 8, 9]", "Expected hidden[0] size (1, 1, 1), got [1, 2, 1]"),
    ("not a float: '" + "aGk+" * 100_000 + "'", "not a float: '" + "Ynll" * 100 + "'"),
    ("unknown: " + "img.png, " * 400_000, "unknown: " + "img.png, " * 11_000),
]
OTHER = [
    (PREFIXED, LOADING.format("Net", '"weight"', '"model", "epoch"')),
    (PREFIXED, LOADING.format("Net", '"fc.weight"', '"weight"')),
    (PREFIXED, PREFIXED.partition("\n\tUnexpected")[0]),
    (
        EINOPS.format("8, 10", "Cannot divide 10 by 3"),
        EINOPS.format("1", "Wrong shape: it has 1 axis"),
    ),
    ("Expected hidden[0] size (2, 5, 9), got [2, 8, 9]", "Expected hidden[1] size (1, 1, 1), got [1, 2, 1]"),
    ("Sizes must match except in dimension 1.", "Sizes must match except in dimension 0."),
    ("expected 4D input (got 3D input)", "expected 4D input (got 1D input)"),
]


def matches(real, smaller):
    kind = kind_of(Failure("exception", "forward", "RuntimeError", real))
    return kind.matches(Outcome("raised", "RuntimeError", smaller))


@pytest.mark.parametrize("pair", SAME, ids=range(len(SAME)))
def test_what_reducing_changes_does_not_count(pair):
    assert matches(*pair)


@pytest.mark.parametrize("pair", OTHER, ids=range(len(OTHER)))
def test_another_reason_under_the_same_first_words_is_another_bug(pair):
    assert matches(pair[0], pair[0]) and not matches(*pair)
