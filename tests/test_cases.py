"""A few cases of the corpus through the installed command; `make corpus` runs them all."""

import pytest

from corpus.case import case_named
from corpus.trial import run_case

CASES = ["expand-list-backward", "unet-odd-size-skip", "worker-collate-short-clip", "hydra-groupnorm-width"]


@pytest.mark.parametrize("name", CASES)
def test_every_check_holds(name):
    assert run_case(case_named(name)).failed == {}
