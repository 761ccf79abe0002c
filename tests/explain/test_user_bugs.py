"""Each rule on a program that is unlike any case of the corpus."""

from tests.lab import code_of, first_line, said


def test_a_layer_that_does_not_fit_is_named_where_it_was_built(lab):
    report = lab.reduce("""
        net = nn.ModuleDict()
        net["mix"] = nn.Conv1d(5, 11, 3)
        net["norm"] = nn.BatchNorm1d(13)
        model = nn.Sequential(*net.values())
        model(torch.randn(4, 5, 20))
    """)
    assert first_line(report) == 'net["norm"] = nn.BatchNorm1d(13)'
    assert report.lines[0].edit.after == 'net["norm"] = nn.BatchNorm1d(11)'
    assert report.blame.party == "user"


def test_an_input_with_its_channels_last_is_not_blamed_on_the_layer(lab):
    report = lab.reduce("""
        conv = nn.Conv2d(3, 8, 3)
        photos = torch.rand(2, 24, 20, 3)
        conv(photos)
    """)
    assert first_line(report).startswith("photos =")
    assert "(2, 3, " in report.lines[0].why


def test_a_short_last_batch_is_kept_if_an_edit_can_keep_it(lab):
    report = lab.reduce("""
        rows = torch.utils.data.TensorDataset(torch.randn(21, 6, 3))
        loader = torch.utils.data.DataLoader(rows, batch_size=8)
        rnn = nn.GRU(3, 5, batch_first=True)
        for (x,) in loader:
            out, _ = rnn(x, torch.zeros(1, 8, 5))
            out.sum().backward()
    """)
    assert "torch.zeros(1, x.size(0), 5)" in report.lines[0].edit.after
    assert "the last batch has 5 rows; the others had 8 (21 items)" in said(report)
    assert "drop_last=True" in report.proposals[-1].edit.after


def test_a_size_that_was_rounded_down_is_grown_back_by_name(lab):
    report = lab.reduce("""
        signal = torch.randn(2, 4, 75)
        coarse = F.avg_pool1d(signal, 2)
        fine = F.interpolate(coarse.tanh(), scale_factor=2)
        signal - fine
    """)
    assert report.lines[0].edit.after == "fine = F.interpolate(coarse.tanh(), size=signal.shape[2:])"


def test_a_slice_that_ran_off_the_end(lab):
    report = lab.reduce("""
        table = torch.randn(50, 7)
        tokens = torch.randn(64, 7)
        positions = table[:64]
        tokens * 2 + positions
    """)
    assert report.lines[0].edit.after == "table = torch.randn(64, 7)"


def test_an_index_is_traced_to_its_dataset_item_through_a_subset(lab):
    report = lab.reduce("""
        class Ratings(torch.utils.data.Dataset):
            def __len__(self):
                return 40
            def __getitem__(self, i):
                return torch.tensor([i % 9, 77 if i == 31 else 2])
        part = torch.utils.data.Subset(Ratings(), list(range(20, 40)))
        for pair in torch.utils.data.DataLoader(part, batch_size=4):
            torch.randn(9)[pair]
    """)
    assert "dataset item 31 gives 77; the valid range is 0 to 8" in report.lines[0].why
    assert "in range" in report.passing.condition


def test_a_head_with_too_few_classes(lab):
    report = lab.reduce("""
        head = nn.Linear(6, 10)
        labels = torch.arange(1, 11)
        F.nll_loss(head(torch.randn(10, 6)).log_softmax(1), labels)
    """)
    assert first_line(report) == "head = nn.Linear(6, 10)"
    afters = [line.edit.after for line in report.proposals]
    assert afters[0] == "head = nn.Linear(6, 11)" and any("- 1" in it for it in afters)


def test_a_dtype_is_followed_to_where_it_entered(lab):
    report = lab.reduce("""
        import numpy as np
        raw = torch.from_numpy(np.ones((5, 3)))
        scaled = (raw - 1) / 2
        nn.Linear(3, 2)(scaled.relu())
    """)
    assert first_line(report).startswith("raw =")
    assert report.lines[0].edit.after.endswith(".float()")
    assert report.passing.condition == "when `x` is float32, not float64"


def test_a_layout_is_followed_to_where_it_entered(lab):
    report = lab.reduce("""
        heads = torch.randn(2, 4, 6, 8)
        merged = heads.transpose(1, 2)
        scaled = merged * 0.5
        scaled.view(2, 6, 32)
    """)
    assert first_line(report) == "merged = heads.transpose(1, 2)"
    assert ".contiguous()" in report.passing.program.source


def test_an_assignment_into_a_saved_tensor(lab):
    report = lab.reduce("""
        logits = torch.randn(4, 6, requires_grad=True)
        gates = torch.sigmoid(logits)
        gates[:, 0] = 1.0
        (gates * 3).mean().backward()
    """)
    assert [line.place.text for line in report.lines[:2]] == [
        "gates[:, 0] = 1.0",
        "gates = torch.sigmoid(logits)",
    ]
    assert report.blame.party == "user"
    assert "clone()" in report.passing.program.source


def test_where_the_graph_to_the_weights_ends(lab):
    report = lab.reduce("""
        scores = nn.Linear(4, 3)(torch.randn(6, 4))
        guess = scores.argmax(1)
        loss = F.mse_loss(guess.float(), torch.ones(6))
        loss.backward()
    """)
    assert first_line(report) == "guess = scores.argmax(1)"
    assert report.blame.party == "user"


def test_a_gradient_that_was_not_summed_over_a_broadcast(lab):
    report = lab.reduce("""
        class Shift(torch.autograd.Function):
            @staticmethod
            def forward(ctx, scale, x, offset):
                return scale * x + offset
            @staticmethod
            def backward(ctx, grad):
                for_offset = grad.sum(1)
                return None, grad, for_offset
        Shift.apply(2.0, torch.randn(5, 3), torch.zeros(3, requires_grad=True)).sum().backward()
    """)
    assert first_line(report) == "for_offset = grad.sum(1)"
    assert "argument 3" in said(report) and "has shape [5], and must have [3]" in said(report)
    assert "for_offset = grad.sum(1)" in report.repro.source
    assert report.holds_user_source


def test_a_hook_that_raises(lab):
    report = lab.reduce("""
        keep = torch.ones(7)
        hidden = nn.Linear(2, 5)(torch.randn(3, 2))
        def mask(grad):
            return grad * keep
        hidden.register_hook(mask)
        hidden.exp().sum().backward()
    """)
    assert first_line(report) == "return grad * keep"
    assert "register_hook" in report.repro.source and "Linear" not in report.repro.source
    assert report.blame.party == "user"


def test_a_missing_attribute(lab):
    report = lab.reduce("""
        layer = nn.Linear(2, 2)
        layer.wieght.abs()
    """)
    assert "the nearest that exists is 'weight'" in said(report)
    assert report.passing.condition == "with 'weight' in place of 'wieght'"


def test_a_missing_key_is_said_to_be_plain_python(lab):
    report = lab.reduce("""
        FIELD = "lable"
        try:
            torch.ones(2) @ torch.ones(3)
        except RuntimeError:
            pass
        sample = {"image": torch.ones(3), "label": 4}
        sample[FIELD]
    """)
    assert first_line(report) == 'FIELD = "lable"'
    assert report.failure.phase == "python"
    assert "No tensor op failed" in said(report)
    assert "@" not in report.repro.source


def test_arguments_that_torch_cannot_parse(lab):
    report = lab.reduce("""
        left, right = torch.ones(4, 5), torch.ones(4, 6)
        torch.cat(left, right)
    """)
    assert report.failure.error == "TypeError"
    assert code_of(report.repro)[-1] == "torch.cat(left, right)"


def test_a_bug_in_compiled_code_that_eager_has_too_is_the_users(lab):
    report = lab.reduce("""
        head = nn.Linear(9, 2)
        model = nn.Sequential(nn.Linear(4, 6), head)
        torch.compile(model, backend="eager")(torch.randn(3, 4))
    """)
    assert report.blame.party == "user"
    assert first_line(report) == "head = nn.Linear(9, 2)"
    assert "fails without torch.compile too" in said(report)


def test_an_in_place_layer_is_named_where_it_was_built(lab):
    report = lab.reduce("""
        squash = nn.Sigmoid()
        drop = nn.Dropout(0.5, inplace=True)
        drop(squash(torch.randn(6, 6, requires_grad=True))).sum().backward()
    """)
    assert first_line(report) == "drop = nn.Dropout(0.5, inplace=True)"
    assert report.passing.condition == "without `inplace=True`"


def test_a_layers_backward_hook_is_kept_without_its_body(lab):
    report = lab.reduce("""
        seen = []
        layer = nn.Linear(40, 40)
        layer.register_full_backward_hook(lambda *grads: seen.append(grads))
        layer(torch.randn(3, 40, requires_grad=True)).mul_(2)
    """)
    assert "register_full_backward_hook(lambda *_: None)" in report.repro.source


def test_a_large_leaf_stays_a_leaf(lab):
    report = lab.reduce("""
        model = nn.Sequential(nn.Linear(30, 30))
        model(torch.ones(30))
        model[0].weight -= 0.1
    """)
    assert report.passing.condition == "under `torch.no_grad()`" and not report.holds_user_source
    assert "`0.weight` (30, 30)" in said(report)


def test_of_two_losses_the_first_is_told_to_detach(lab):
    report = lab.reduce("""
        student, teacher = nn.Linear(4, 4), nn.Linear(4, 1)
        guess = student(torch.randn(2, 4))
        judged = teacher(guess).mean()
        judged.backward()
        guess.square().mean().backward()
    """)
    assert first_line(report) == "judged = teacher(guess).mean()"


def test_a_backward_with_too_few_gradients(lab):
    report = lab.reduce("""
        class Clip(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, low, high):
                return x.clamp(low, high)
            @staticmethod
            def backward(ctx, grad):
                return grad
        Clip.apply(torch.randn(5, requires_grad=True), 0, 1).sum().backward()
    """)
    assert first_line(report) == "return grad"
    assert "backward returns 1, and must return 3" in said(report)
    assert "return grad, None" in report.passing.program.source


def test_a_keyword_that_the_message_recommends_is_tried(lab):
    report = lab.reduce("torch.vmap(torch.func.grad(lambda x: (x + torch.rand(3)).sum()))(torch.ones(4, 3))")
    assert report.passing.condition == 'with `randomness="different"`'
    assert "func.grad" not in report.repro.source


def test_a_sparse_gradient_points_at_its_layer(lab):
    report = lab.reduce("""
        bags = nn.EmbeddingBag(50, 4, sparse=True)
        model = nn.Sequential(bags, nn.Linear(4, 1))
        optimizer = torch.optim.Adamax(model.parameters())
        model(torch.ones(2, 3, dtype=torch.long)).sum().backward()
        optimizer.step()
    """)
    assert report.failure.phase == "optimizer"
    assert first_line(report).startswith("bags =")
    assert "to_sparse()" in report.repro.source


def test_a_line_inside_torchscript(lab):
    report = lab.reduce("""
        @torch.jit.script
        def blend(a, b):
            scaled = a * 2
            mixed = torch.cat([scaled, b])
            return mixed.sum()
        blend(torch.ones(5, 6), torch.ones(5, 7))
    """)
    assert first_line(report) == "mixed = torch.cat([scaled, b])"
    assert "a * 2" not in report.repro.source and "jit" not in report.repro.source


def test_what_fails_only_when_scripted_keeps_its_definition(lab):
    report = lab.reduce("""
        @torch.jit.script
        def shifted(x, by):
            return x.exp() + by
        shifted(torch.ones(5), 2)
    """)
    assert "@torch.jit.script" in report.repro.source
    assert report.passing.condition.endswith("is given as a tensor")


def test_a_conversion_is_spelled_as_python_spells_it(lab):
    report = lab.reduce("""
        scores = torch.randn(8)
        if scores > 0:
            pass
    """)
    assert code_of(report.repro)[-1] == "bool(mask)"
