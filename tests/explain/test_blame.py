"""Blame turns on who raised and about what, and not on the words of a message."""

import pytest

from shapebisect.explain import Case, diagnoses_of
from tests.explain.test_screen import screen

SCRIPTED = """
    @torch.jit.script
    def check(x):
        assert x.size(0) < 2, "input too large"
        return x
    check(torch.ones(4))
"""
FORGOT_TO_CALL = """
    def batch(): return torch.ones(2, 3)
    nn.BatchNorm1d(3)(batch)
"""


@pytest.mark.parametrize(
    ("source", "party"),
    [
        ('torch._assert(torch.ones(3).sum() < 1, "logits too large")', "user"),
        ('torch._check(False, lambda: "not implemented for this batch")', "user"),
        (SCRIPTED, "user"),
        (FORGOT_TO_CALL, "user"),
        ("nn.BatchNorm1d(3)(torch.ones(2, 3).float)", "user"),
        ("torch.func.vmap(lambda row: row.item())(torch.ones(3))", "user"),
        ("nn.utils.rnn.pack_padded_sequence(torch.ones(4, 2, 3), torch.tensor([1, 3]))", "user"),
        ("torch.ones(3, dtype=torch.complex64).sort()", "unclear"),
        ("import copy\ncopy.deepcopy(nn.utils.weight_norm(nn.Linear(2, 2)))", "unclear"),
        ("with torch.autocast('cpu'):\n    torch.cat([torch.ones(2).half(), torch.ones(2)])", "torch"),
    ],
)
def test_what_the_record_shows(lab, source, party):
    capture = lab.record(source)
    assert diagnoses_of(Case(capture, capture.trace.graph))[0].blame.party == party


def test_a_missing_half_kernel_is_no_bug_of_an_op_that_takes_no_floats(lab):
    assert lab.reduce("torch.bincount(torch.ones(3).half())").blame.party == "unclear"


@pytest.mark.corpus
def test_an_export_is_not_spoken_of_as_a_compile(lab):
    report = lab.reduce("""
        class Gate(nn.Module):
            def forward(self, x):
                return x + 1 if x.sum() > 0 else x
        torch.export.export(Gate(), (torch.ones(4),))
    """)
    text = screen(report)
    assert report.blame.party == "unclear" and "x.sum() > 0" in report.lines[0].place.text
    assert " in torch.export" in text and "torch.compile" not in text


@pytest.mark.corpus
def test_a_comparison_that_is_reduced_as_source_names_its_control(lab):
    report = lab.reduce("""
        first, second = (torch.ones(2, requires_grad=True) for _ in range(2))
        leader, follower = (torch.optim.SGD([it], 0.1, momentum=0.9) for it in (first, second))
        first.grad, second.grad = torch.ones(2), torch.ones(2)
        leader.step()
        follower.load_state_dict(leader.state_dict())
        second.data.copy_(first)
        leader.step()
        follower.step()
        torch.testing.assert_close(first, second)
    """)
    assert "load_state_dict" in report.lines[0].place.text and "deep copy" in report.passing.condition
    assert report.blame.party == "unclear"


def test_a_failure_that_needs_a_tensor_subclass_names_where_it_begins(lab):
    report = lab.reduce("""
        class Image(torch.Tensor):
            pass
        pixels = torch.ones(4).as_subclass(Image)
        print(f"{pixels.mean():.4f}")
    """)
    assert "as_subclass" in report.lines[0].place.text and "subclass Image" in report.passing.condition
    assert report.blame.party == "unclear"


def test_a_tag_that_a_copy_has_lost_is_no_misspelling(lab):
    report = lab.reduce("""
        import copy
        weight = nn.Parameter(torch.ones(2))
        weight.lr_scale = 0.1
        tuned = copy.deepcopy(weight)
        rate = 0.01 * tuned.lr_scale
    """)
    assert report.blame.party == "unclear" and not report.proposals
    assert "weight.lr_scale = 0.1" in report.lines[1].place.text


def test_a_gradient_that_differs_from_finite_differences_is_not_called_the_users_formula(lab):
    report = lab.reduce("""
        x = torch.zeros(2, requires_grad=True)
        (slope,) = torch.autograd.grad(x.relu().sum(), x)
        torch.testing.assert_close(slope, ((x + 1e-3).relu() - x.relu()) / 1e-3)
    """)
    assert report.blame.party == "unclear"
