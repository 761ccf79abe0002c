"""One case of the corpus through the installed command; `make corpus` runs them all."""

from corpus.case import case_named
from corpus.trial import run_case


def test_every_check_holds():
    assert run_case(case_named("unet-odd-size-skip")).failed == {}
