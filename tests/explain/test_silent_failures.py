import pytest

from tests.lab import code_of, first_line, said

TRAINING = """
    model = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr={lr})
    for step in range(1, 60):
        x = torch.randn(8, 3)
        {body}
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""


def training(*body, lr=0.01):
    return TRAINING.format(lr=lr, body="\n        ".join(body))


def test_nan_born_in_forward_is_made_again_from_inputs_that_hold_none(lab):
    report = lab.reduce(
        training(
            "share = torch.full((8,), 0.5)",
            "share[5] -= int(step == 7)",
            "loss = (share.log() * model(x)).mean()",
        )
    )
    assert (report.failure.kind, report.failure.phase, report.failure.step) == ("nan", "forward", 7)
    assert "born at step 7, in `log`, row 5, where `share` is -0.5" in said(report)
    assert "nan" not in "".join(code_of(report.repro)[:-1])
    assert report.stats.script_runs == 2


def test_a_nan_of_an_infinity_keeps_the_op_that_made_the_infinity(lab):
    report = lab.reduce(
        training(
            "hidden = torch.tensor([[step == 4], [False]])",
            "scores = model(x).view(2, 4).masked_fill(hidden, -torch.inf)",
            "loss = scores.softmax(1).square().sum()",
        )
    )
    assert "masked_fill" in report.repro.source and "softmax" in report.repro.source
    assert "masked_fill" in first_line(report)


@pytest.mark.parametrize(
    ("write", "born"),
    [
        ("share[5:6].sub_(int(step == 7))", "in `log`, row 5, where `share` is -0.5"),
        ("share[5:6].sub_(0.5 * (step == 7)).mul_(2).reciprocal_().sin_()", "in `sin_`"),
    ],
)
def test_a_write_through_a_view_is_seen_by_the_search_for_nan(lab, write, born):
    report = lab.reduce(
        training("share = torch.full((8,), 0.5)", write, "loss = (share.log() * model(x)).mean()")
    )
    assert report.status == "reduced"
    assert f"born at step 7, {born}" in said(report)


def test_nan_born_in_backward(lab):
    report = lab.reduce(training("gap = model(x) * (step != 3)", "loss = (gap**2).sum() ** 0.5"))
    assert (report.failure.phase, report.failure.step) == ("backward", 3)
    assert code_of(report.repro)[-1].endswith(".grad.isnan().any()")
    assert lab.run(report.passing.program).status == "passed"


def test_nan_that_came_with_the_data_gets_no_repro(lab):
    report = lab.reduce("""
        import numpy as np
        table = np.ones((12, 3), dtype="float32")
        table[9, 1] = np.nan
        data = torch.from_numpy(table)
        weight = torch.ones(3, requires_grad=True)
        for rows in data.split(4):
            (rows @ weight).sum().backward()
    """)
    assert report.status == "unreduced" and "came in with the data" in report.reason
    assert first_line(report) == "data = torch.from_numpy(table)"
    assert "row 9" in said(report)


def test_a_nan_that_the_script_masks_is_no_failure(lab):
    source = training("ratio = torch.zeros(8) / 0", "loss = (model(x) * ratio.nan_to_num()).sum()")
    assert lab.reduce(source).status == "passed"


def test_no_nan_turns_the_watch_off(lab):
    assert lab.reduce(training("loss = model(x).sum() * torch.nan"), nan=False).status == "passed"


def test_the_scripts_own_check_for_nan_leads_to_its_birth(lab):
    report = lab.reduce("""
        spread = torch.ones(4, 1).std(1)
        total = spread.sum()
        if torch.isnan(total):
            raise ValueError("bad total")
    """)
    assert report.failure.kind == "nan"
    assert first_line(report).startswith("spread =")


def test_dropout_left_on_is_the_one_setting_that_differs(lab):
    report = lab.reduce("""
        model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 2))
        x = torch.randn(3, 4)
        before = model(x)
        after = model.eval()(x)
        torch.testing.assert_close(before, after)
    """)
    assert (report.failure.kind, report.blame.party) == ("mismatch", "user")
    assert "Dropout" in report.repro.source and "Linear" not in report.repro.source
    assert report.passing.condition == "when both sides are in eval mode"


def test_two_formulas_keep_all_their_ops_and_share_their_input(lab):
    report = lab.reduce("""
        x = torch.randn(5, 7).tanh() * 3
        mine = x.exp() / x.exp().sum(0, keepdim=True)
        assert torch.allclose(mine, x.softmax(1))
    """)
    code = code_of(report.repro)
    assert sum("torch.zeros" in line or "torch.rand" in line for line in code) == 1
    assert "x.exp() / x.exp().sum(0, keepdim=True)" in report.repro.source
    assert "tanh" not in report.repro.source


def test_two_constants_that_differ_are_not_called_reduced(lab):
    report = lab.reduce("torch.testing.assert_close(torch.tensor([1.0, 2.0]), torch.tensor([1.0, 3.0]))")
    assert report.status == "partial" and report.blame.party == "unclear"


def test_compare_finds_a_wrong_update(lab):
    report = lab.reduce(
        """
        table = nn.Embedding(10, 32).bfloat16()
        optimizer = torch.optim.SGD(table.parameters(), lr=0.5, fused=True)
        table(torch.arange(10)).sum().backward()
        optimizer.step()
        """,
        compare_steps=2,
    )
    assert (report.failure.kind, report.failure.phase, report.blame.party) == (
        "mismatch",
        "optimizer",
        "torch",
    )
    assert report.passing.condition == "with `fused=False`"
    assert "against float64" in said(report)


def test_compare_finds_a_wrong_fast_path(lab):
    report = lab.reduce(
        """
        block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
        with torch.inference_mode():
            block(torch.randn(2, 5, 8), torch.rand(5, 5).triu(1))
        """,
        compare_steps=1,
    )
    assert report.passing.condition == "outside `torch.inference_mode()`"


def test_compare_allows_for_rounding_randomness_and_cancellation(lab):
    source = """
        x = torch.randn(64, 64, dtype=torch.bfloat16, requires_grad=True)
        centred = F.layer_norm(x + 100, (64,))
        noisy = F.dropout(centred @ centred.t(), 0.5) + torch.randn(64, 64)
        (noisy.softmax(1).sum(1) - 1).sum().backward()
        (x.detach() * 10).floor().cumsum(0).remainder(3)
    """
    assert lab.reduce(source, compare_steps=2).status == "passed"


def test_compare_finds_a_gradient_that_depends_on_its_layout(lab):
    report = lab.reduce(
        """
        image = torch.randn(1, 3, 6, 6, requires_grad=True)
        pixels = F.instance_norm(image).permute(0, 2, 3, 1)
        (pixels @ torch.randn(3, 2)).sin().sum().backward()
        """,
        compare_steps=1,
    )
    assert (report.failure.phase, report.blame.party) == ("backward", "torch")
    assert report.passing.condition == "when `grad` is contiguous"


def test_an_op_that_is_random_differs_from_itself(lab):
    report = lab.reduce("""
        x = torch.randn(4, 6)
        def predict():
            return F.dropout1d(x.tanh(), 0.5) + 1
        torch.testing.assert_close(predict(), predict())
    """)
    assert first_line(report).startswith("return F.dropout1d")
    assert report.passing.condition == "when its dropout is off"


def test_a_causal_mask_that_hides_the_cache_is_named_before_the_check(lab):
    report = lab.reduce("""
        x = torch.randn(1, 1, 5, 4)
        whole = F.scaled_dot_product_attention(x, x, x, is_causal=True)
        last = F.scaled_dot_product_attention(x[:, :, -1:], x, x, is_causal=True)
        torch.testing.assert_close(last, whole[:, :, -1:])
    """)
    assert report.lines[0].place.text.startswith("last = ")
    assert "is_causal=False" in report.passing.condition
