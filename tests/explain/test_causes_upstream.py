"""Failures whose cause is a line that ran well before the one that raises."""

import pytest

from tests.lab import code_of, first_line, said


def test_an_error_in_a_loops_iterator_is_not_taken_for_the_last_call_of_its_body(lab):
    capture = lab.record("""
        for row in map(int, ["1", "two"]):
            torch.ones(row, requires_grad=True).sum().backward()
    """)
    assert (capture.failure.phase, capture.trace.raiser) == ("python", None)


@pytest.mark.parametrize(
    ("odd", "described"),
    [
        ("None", "item 6 is None; others in its batch are {'n': int, 'x': Tensor}"),
        ("{'x': None, 'n': 1}", "item 6 is {'n': int, 'x': None}; others"),
        ("{'x': torch.ones(2)}", "item 6 is {'x': Tensor}; others"),
    ],
)
def test_an_item_that_does_not_collate_is_named(lab, odd, described):
    report = lab.reduce(f"""
        class Rows:
            def __len__(self):
                return 9
            def __getitem__(self, at):
                return {odd} if at == 6 else dict(x=torch.ones(2), n=at)
        for batch in torch.utils.data.DataLoader(Rows(), batch_size=4):
            batch["x"].sum()
    """)
    assert first_line(report).startswith("return")
    assert described in report.lines[0].why
    assert report.blame.party == "user"


def test_a_bare_squeeze_that_takes_the_batch_axis(lab):
    report = lab.reduce("""
        head = nn.Linear(3, 1)
        for rows in (4, 4, 1):
            score = head(torch.randn(rows, 3)).squeeze()
            chance = score.sigmoid()
            F.binary_cross_entropy(chance, torch.ones(rows)).backward()
    """)
    assert first_line(report).startswith("score =")
    assert report.lines[0].edit.after.endswith(".squeeze(1)")


@pytest.mark.parametrize(("keyword", "suggested"), [("", True), (", batch_first=True", False)])
def test_batch_first_is_suggested_only_where_it_is_missing(lab, keyword, suggested):
    report = lab.reduce(f"""
        rnn = nn.GRU(3, 5{keyword})
        rnn(torch.randn(7, 11, 3), torch.zeros(1, {7 if suggested else 11}, 5))
    """)
    assert ("batch_first=True" in report.lines[0].edit.after) == suggested


def test_a_tuple_handed_on_inside_a_sequential(lab):
    report = lab.reduce("""
        memory = nn.GRU(3, 5)
        model = nn.Sequential(memory, nn.Tanh())
        model(torch.randn(4, 2, 3))
    """)
    assert first_line(report) == "memory = nn.GRU(3, 5)"
    assert "returns a tuple" in said(report)


def test_a_selection_that_leaves_nothing(lab):
    report = lab.reduce("""
        boxes = torch.rand(6, 4)
        large = boxes[boxes[:, 0] > 2]
        large.max()
    """)
    assert first_line(report).startswith("large =")


def test_an_index_is_followed_through_views(lab):
    report = lab.reduce("""
        pairs = torch.arange(1, 13).view(6, 2)
        left, right = pairs.unbind(1)
        torch.randn(12, 3)[right]
    """)
    assert first_line(report).startswith("pairs =")


@pytest.mark.parametrize("freeze", ["model.requires_grad_(False)", "model.weight.requires_grad = False"])
def test_the_line_that_froze_every_weight(lab, freeze):
    report = lab.reduce(f"""
        model = nn.Linear(3, 2, bias=False)
        {freeze}
        model(torch.randn(4, 3)).sum().backward()
    """)
    assert first_line(report) == freeze


def test_the_op_whose_kernel_has_no_second_derivative(lab):
    report = lab.reduce("""
        tokens = torch.randn(2, 3, 5, 8, requires_grad=True)
        mixed = F.scaled_dot_product_attention(tokens, tokens, tokens)
        (slope,) = torch.autograd.grad(mixed.sum(), tokens, create_graph=True)
        slope.norm().backward()
    """)
    assert first_line(report).startswith("mixed =")
    assert any("sdpa_kernel" in line for line in code_of(report.passing.program))


def test_the_line_whose_change_cures_a_reduced_source(lab):
    report = lab.reduce("""
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.1)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=5)
        for _ in range(8):
            schedule.step()
    """)
    assert first_line(report).startswith("schedule =")


def test_the_line_at_which_a_full_graph_breaks(lab):
    report = lab.reduce("""
        def clip(x):
            if x.sum() > 1:
                return x / 2
            return x
        clipped = torch.compile(clip, fullgraph=True, backend="eager")
        clipped(torch.ones(3))
    """)
    assert first_line(report) == "if x.sum() > 1:"


def test_an_op_without_a_complex_kernel_is_not_called_a_bug(lab):
    report = lab.reduce("torch.fft.fft(torch.randn(4, 6)).floor()")
    assert report.blame.party != "torch"
