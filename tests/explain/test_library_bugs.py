from tests.lab import code_of, first_line, said


def test_a_refused_dtype_is_pytorchs(lab):
    report = lab.reduce("""
        covariance = torch.eye(5, dtype=torch.bfloat16) * 2
        torch.linalg.cholesky(covariance)
    """)
    assert report.blame.party == "torch"
    assert report.op == "torch.linalg.cholesky"


def test_an_integer_where_a_float_belongs_is_the_users(lab):
    report = lab.reduce("""
        counts = torch.arange(6)
        counts.softmax(0)
    """)
    assert report.blame.party == "user"
    assert report.passing.condition == "when `counts` is float32, not int64"


def test_a_crash_is_reduced_with_its_signal(lab):
    report = lab.reduce("""
        direction = torch.randn(6, 4)[:0]
        torch._weight_norm(direction, torch.ones(0, 1))
    """)
    assert (report.failure.kind, report.failure.error) == ("signal", "SIGFPE")
    assert lab.run(report.repro).error == "SIGFPE"
    assert report.blame.party == "torch"
    assert report.stats.script_runs == 1


def test_a_threshold_is_given_from_both_sides(lab):
    report = lab.reduce("""
        odds = torch.ones(2**24 + 5000)
        torch.multinomial(odds, 1)
    """)
    assert "Fails from 16,777,217 elements in `odds`; 16,777,216 pass." in report.findings
    assert "2**24 + 1" in "".join(code_of(report.repro))
    assert report.blame.party == "torch"


def test_a_check_in_a_package_is_kept_as_the_users_call(lab, tmp_path):
    package = tmp_path / "lib" / "site-packages" / "tiling"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(
        "def tiles(x, side):\n"
        "    if x.shape[-1] % side:\n"
        "        raise ValueError(f'{x.shape[-1]} is not a multiple of {side}')\n"
    )
    capture = lab.record(f"""
        import sys; sys.path.append({str(package.parent)!r})
        import tiling
        tiling.tiles(torch.ones(3, 30) * 2, side=7)
    """)
    trace = capture.trace
    assert trace.graph.title(trace.raiser) == "tiling.tiles"
    assert (trace.raiser.package, trace.raiser.kwargs) == ("tiling", (("side", 7),))
    assert "site-packages" not in "".join(capture.sources)


def test_when_nothing_passes_it_says_what_was_tried(lab):
    report = lab.reduce("torch.einsum('i->j', torch.ones(3))")
    assert report.passing is None
    assert "variants passes. What was changed:" in said(report)


def test_a_double_backward_names_the_op_that_was_differentiated(lab):
    report = lab.reduce("""
        points = torch.randn(5, 3, requires_grad=True)
        spread = torch.pdist(points * 2)
        (slope,) = torch.autograd.grad(spread.sum(), points, create_graph=True)
        slope.norm().backward()
    """)
    assert first_line(report) == "spread = torch.pdist(points * 2)"
    assert report.blame.party == "torch"
