"""A repro shows the program's bug, and not another with the same words."""


def test_the_axis_that_was_the_slip_stays_and_its_cure_cures_the_repro(lab):
    report = lab.reduce("torch.cat([torch.ones(2, 4, 7, 8), torch.ones(2, 4, 1, 8)], dim=1)")
    assert "dim=1" in report.repro.source
    assert lab.run(report.repro.source.replace("dim=1", "dim=2")).status == "passed"


def test_a_huge_message_gets_a_repro_and_is_cut(lab):
    report = lab.reduce("torch.ones(1)\nfloat('x' * 400_000)")
    assert report.status == "reduced" and len(report.repro.source) < 300
    assert len(report.failure.message) <= 20_000
