import nbclient
import nbformat
import pytest

from shapebisect.integrations.picture import result_html
from shapebisect.model.edit import Trail, TrailStep
from shapebisect.model.failure import Place
from shapebisect.model.job import Result

STATE = "print(sorted(name for name in dir() if name[0] != '_'), hash(str(torch.get_rng_state().tolist())))"


def outputs_of(project, *cells):
    """Each cell's, from a real kernel."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.execute(notebook, cwd=project.folder, allow_errors=True, timeout=120)
    return [cell.outputs for cell in notebook.cells]


def test_an_error_is_explained_in_the_kernel_whenever_the_extension_was_loaded(project):
    outputs = outputs_of(
        project,
        "import torch\nfrom torch import nn\nprint(file=open('runs', 'a'))",
        "model = nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.Flatten(), nn.Linear(8, 5))",
        "model(torch.ones(1, 16, 16, 3))",
        "%load_ext shapebisect",
        STATE,
        "%shapebisect --out before",
        STATE,
        "%%shapebisect --out after\nimage = torch.ones(2, 3, 4, 4)\nmodel(image)",
    )
    assert project.read("runs") == "\n"
    assert outputs[4] == outputs[6]
    assert "was Conv2d(3, 8, 3)" in project.read("before/repro.py")
    assert "to have 1 channels" in project.python("before/repro.py").stderr
    (shown,) = outputs[5]
    assert "torch.nn.Conv2d(" in shown.data["text/html"]
    assert "cell 3:1" in shown.data["text/plain"]

    error, shown = outputs[7]
    assert (error.ename, shown.output_type) == ("RuntimeError", "display_data")
    assert "shapebisect/probe" not in "".join(error.traceback)
    assert "Linear(8, 5)" in project.read("after/repro.py")
    lines = project.report("after")["lines"]
    assert (8, 3, "model(image)") in [(line["cell"], line["line"], line["text"]) for line in lines]


@pytest.mark.corpus
def test_misuse_gets_one_line_and_a_block_still_writes_its_capture(project):
    outputs = outputs_of(
        project,
        "%load_ext shapebisect\nimport shapebisect, torch",
        "%shapebisect",
        "%%shapebisect\nprint('fine')",
        "with shapebisect.record():\n    torch.ones(2).view(3)",
        "%shapebisect --budget x",
        "%reload_ext shapebisect",
        "torch.ones(2) + torch.ones(3)",
        "%shapebisect",
    )
    assert "there has been no error" in outputs[1][0].text
    assert [it.text for it in outputs[2]] == ["fine\n"]
    assert len(project.captures()) == 1
    assert "--budget" in outputs[4][0].text
    assert "must match the size" in project.report("shapebisect-out/notebook")["failure"]["message"]


def test_the_picture_has_each_step_and_the_users_text_stays_text():
    place = Place("notebook", 1, 2, 'x = f("<b>")')
    trail = Trail(
        (TrailStep("<x>", "(2, 3)", place, slip="is `<i>`"),), (TrailStep("fc", "Linear(4, 1)", None),)
    )
    html = result_html(Result("notebook", "failed", headline="<script>", repro="a < b", trail=trail))
    assert all(it in html for it in ("&lt;x&gt;", "(2, 3)", "cell 2:1", "Linear(4, 1)", "a &lt; b"))
    assert not any(it in html for it in ("<x>", "<i>", "<script>", '"<b>'))


def test_a_layer_whose_construction_was_not_seen_is_built_again_as_it_was(project):
    layers = [
        "Conv2d(4, 8, (3, 5), stride=2, groups=2, bias=False)",
        "ConvTranspose1d(2, 3, 4)",
        "LSTM(3, 4, num_layers=2, batch_first=True)",
        "RNN(3, 4, nonlinearity='relu')",
        "Embedding(9, 4, padding_idx=0)",
        "BatchNorm1d(3, track_running_stats=False)",
        "LayerNorm((4, 4))",
        "CrossEntropyLoss(ignore_index=0)",
    ]
    script = f"""
        from torch import nn
        from shapebisect.probe.tracer.recovered import recover_arguments
        for text in {layers}:
            layer = eval("nn." + text)
            args, kwargs = recover_arguments(layer)
            again = type(layer)(*args, **kwargs)
            for key, value in vars(layer).items():
                assert key[0] == "_" or vars(again)[key] == value, (text, key)
            again.load_state_dict(layer.state_dict())
        assert recover_arguments(nn.TransformerEncoderLayer(4, 2)) is None
    """
    run = project.python(project.write("check.py", script))
    assert run.returncode == 0, run.stderr
