import pytest

SUITE = """
    import unittest

    import pytest
    import torch

    @pytest.fixture
    def layer(request):
        return torch.nn.Linear(request.config.getoption("width"), 2)

    @pytest.mark.parametrize("width", [4, 5, 6])
    def test_layer(layer, width):
        layer(torch.ones(3, width))

    def test_refuses(layer):
        with pytest.raises(RuntimeError):
            layer(torch.ones(9))

    @pytest.mark.xfail
    def test_known(layer):
        layer(torch.ones(9))

    class Joining(unittest.TestCase):
        def test_cat(self):
            torch.cat([torch.ones(2, 3), torch.ones(3, 4)])
"""


def run_pytest(project, *args):
    run = project.python("-m", "pytest", "-q", *args)
    project.assert_nothing_is_left()
    return run


def reports(project, out="shapebisect-out"):
    found = [project.report(f"{out}/{path.name}") for path in project.folder.glob(f"{out}/*")]
    return {report["test"]: report for report in found}


def test_each_way_to_fail_is_reduced_once_under_xdist(project):
    project.write("test_net.py", SUITE)
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--width', type=int)")
    project.env.update(GITHUB_ACTIONS="true", GITHUB_WORKSPACE=str(project.folder), GITHUB_STEP_SUMMARY="")
    run = run_pytest(project, "-n2", "--width=4", "--junitxml=j.xml", "--shapebisect", "--shapebisect-out=o")
    assert run.returncode == 1
    assert "3 failed, 2 passed, 1 xfailed" in run.stdout
    assert 'tests="6"' in project.read("j.xml")
    found = reports(project, "o")
    assert {test: report["status"] for test, report in found.items()} == {
        "test_net.py::test_layer[5]": "reduced",
        "test_net.py::Joining::test_cat": "reduced",
    }
    assert "shapes cannot be multiplied" in project.python("o/test_layer-5/repro.py").stderr
    assert "It fails in the same way as test_net.py::test_layer[5]." in run.stdout
    assert "torch.cat([" in project.read("o/Joining-test_cat/repro.py")
    assert run.stdout.count("\n::error file=test_net.py,line=") == 2


@pytest.mark.parametrize("flags", [[], ["--shapebisect"]])
def test_a_suite_that_passes_is_left_alone(project, flags):
    project.write(
        "test_light.py", "import sys\ndef test(): assert not {'torch', 'libcst'} & set(sys.modules)"
    )
    assert run_pytest(project, *flags).returncode == 0
    assert not (project.folder / "shapebisect-out").exists()


@pytest.mark.corpus
def test_a_test_that_needs_an_earlier_one_and_one_that_does_not_fail_again(plain):
    suite = """
        import os
        rates = {"lr": 1}
        def test_first(): rates.clear()
        def test_second(): rates["lr"]
    """
    plain.write("test_order.py", suite)
    plain.write(
        "test_once.py", "import os\ndef test_once(): os.path.exists('ran') or os.mkdir('ran') or 1 / 0"
    )
    plain.env["PYTEST_ADDOPTS"] = "--shapebisect"
    run = run_pytest(plain)
    assert run.returncode == 1
    assert {test: it["failure"]["error"] for test, it in reports(plain).items()} == {
        "test_order.py::test_second": "KeyError"
    }
    assert "test_once.py::test_once: it passed when it ran again" in run.stdout


def test_a_folder_that_cannot_be_written_does_not_change_the_exit_code(plain):
    plain.write("test_it.py", "def test(): 1 / 0")
    run = run_pytest(plain, "--shapebisect", "--shapebisect-out", "test_it.py/out")
    assert run.returncode == 1
    assert "not reduced: cannot write to" in run.stdout


@pytest.mark.corpus
def test_reduce_names_the_test_and_runs_its_source_without_pytest(plain):
    suite = """
        import pytest
        @pytest.mark.parametrize("name", ["lr", "decay"])
        def test_key(name):
            {"lr": 1}[name]
    """
    plain.write("test_it.py", suite)
    report = plain.reduce("-m", "pytest", "--source")
    assert report["test"] == "test_it.py::test_key[decay]"
    assert "KeyError: 'decay'" in plain.python("out/repro.py").stderr
    assert "pytest" not in plain.read("out/repro.py")
