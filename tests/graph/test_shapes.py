"""Shapes shrink for ops that no rule knows, whatever ties their sizes."""

import re

import pytest

from tests.lab import code_of

PROGRAMS = {
    "heads": "nn.MultiheadAttention(48, 6)(*[torch.ones(10, 7, 48)] * 3, attn_mask=torch.ones(10, 9))",
    "groups": "nn.Conv2d(24, 36, 7, groups=12)(torch.ones(5, 24, 6, 30))",
    "product": "F.pixel_unshuffle(torch.ones(8, 12, 30, 25), 6)",
    "fold": "F.fold(torch.ones(3, 5 * 9, 17), (10, 12), 3)",
    "split": "torch.ones(30, 17).split([8, 12], dim=1)",
    "einsum": "torch.einsum('bhid,bhjd->bhij', torch.ones(8, 6, 20, 16), torch.ones(8, 6, 25, 32))",
    "topk": "torch.ones(12, 37).topk(50)",
    "equal by chance": "torch.ones(16, 16, 9) @ torch.ones(16, 16, 9)",
    "lengths": "nn.utils.rnn.pack_padded_sequence(torch.ones(9, 8, 5), [7, 9, 6, 6, 5, 4, 2, 1])",
    "gather": "torch.ones(20, 30).gather(1, torch.randint(25, 45, (20, 6)))",
    "grid": "F.grid_sample(torch.ones(6, 3, 40, 50), torch.ones(7, 12, 14, 2))",
    "packed": "nn.GRU(11, 5)(nn.utils.rnn.pack_sequence([torch.ones(9, 6), torch.ones(7, 6)]))",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_size_becomes_tiny(lab, name):
    report = lab.reduce(PROGRAMS[name])
    code = "\n".join(code_of(report.repro))
    assert report.status == "reduced" and not report.holds_user_source
    assert max(map(int, re.findall(r"(?<![\w.])\d+", code))) <= 4, code


def test_the_one_value_that_matters_is_found_in_a_large_tensor(lab):
    report = lab.reduce("""
        ids = torch.randint(90, (300, 200))
        ids[123, 45] = -7
        F.one_hot(ids, 90)
    """)
    assert "torch.tensor([-1])" in report.repro.source
    assert not report.repro.files and not report.holds_user_data


def test_a_stride_is_kept_only_where_it_is_needed(lab):
    needed = lab.reduce("x = torch.ones(6, 1).expand(6, 5)\nx += 1")
    needless = lab.reduce("x = torch.ones(6, 1).expand(6, 5)\nx @ x")
    assert ".expand(2" in needed.repro.source
    assert "expand" not in needless.repro.source


def test_a_region_is_kept_only_where_it_is_needed(lab):
    needed = lab.reduce("""
        with torch.inference_mode():
            cached = torch.ones(4, 4).cos()
        cached * torch.ones(4, requires_grad=True)
    """)
    needless = lab.reduce("with torch.no_grad(), torch.autocast('cpu'):\n    torch.ones(2) + torch.ones(3)")
    assert "with torch.inference_mode():" in needed.repro.source
    assert "with " not in needless.repro.source


def test_a_failure_that_needs_a_recompile_keeps_both_calls(lab):
    report = lab.reduce("""
        torch._dynamo.config.error_on_recompile = True
        double = torch.compile(lambda x: x * 2, backend="eager")
        double(torch.ones(5))
        double(torch.ones(6))
    """)
    assert report.repro.source.count("compiled(") == 2 and not report.holds_user_source
    assert lab.run(report.repro).error == "RecompileError"
