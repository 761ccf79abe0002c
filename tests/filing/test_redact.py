from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shapebisect.report.redact import Redactor

PROJECT = "/home/marguerite/my (new) project"
redact = Redactor(
    [Path(PROJECT)], users=["marguerite", "root"], hosts=["gpu-box-7.acme.corp", "gpu-box-7", "vm"]
)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (f'File "{PROJECT}/src/net.py", line 3', 'File "src/net.py", line 3'),
        (f"{PROJECT}/train.py:12: UserWarning: slow", "train.py:12: UserWarning: slow"),
        (f"cwd is {PROJECT}.", "cwd is .."),
        (f"'{PROJECT}-old/runs/best.pt'", "'<path>'"),
        (f'"{PROJECT}/.venv/lib/python3.11/site-packages/torch/nn/init.py"', '"torch/nn/init.py"'),
        ('File "/opt/My Tools/lib/python3.11/runpy.py", line 1', 'File "python3.11/runpy.py", line 1'),
        (r'File "C:\Users\Jo Bloggs\env\Lib\site-packages\torch\_ops.py"', 'File "torch/_ops.py"'),
        (r"No such file: 'C:\\Users\\Jo Bloggs\\patients.csv'", "No such file: '<path>'"),
        (r"at \\fileserver\share\scan.png", "at <path>"),
        ("cannot open /mnt/clinic data/patients.csv for reading", "cannot open <path> for reading"),
        ("copy /data/a.bin to /data/b.bin failed.", "copy <path> to <path> failed."),
        ("see ~/runs/7/log.txt.", "see <path>."),
        ("PATH='/srv/a/bin:/srv/b/bin'", "PATH='<path>:<path>'"),
        ("g++ -I/srv/acme/include -L/srv/acme/lib", "g++ -I<path> -L<path>"),
        ('at "/__w/pytorch/pytorch/aten/src/ATen/native/Loss.cpp":9', 'at "aten/src/ATen/native/Loss.cpp":9'),
        ('File "/tmp/shapebisect-x1/run/repro.py", line 4', 'File "repro.py", line 4'),
        ('File "/srv/shared/tools.py", line 4', 'File "<path>/tools.py", line 4'),
        ("file:///srv/acme/weights.pt", "<path>"),
        ("s3://acme-private/run7/ckpt.pt not found", "s3://<address> not found"),
        ("GET https://jo:pw@wiki.acme.com/a?sig=1 failed", "GET https://<address> failed"),
        ("https://jo:pw@github.com/acme/net?token=abc", "https://github.com/acme/net"),
        ("marguerite_run on gpu-box-7.acme.corp", "<user>_run on <host>"),
        ("user='root' host=vm, root@vm:", "user='<user>' host=<host>, <user>@<host>:"),
        ("torchinductor_root", "torchinductor_<user>"),
        ("closed by peer [10.2.3.4]:29500", "closed by peer [<address>]:29500"),
        ("mail jo.bloggs@acme.com.", "mail <email>."),
        ("jo@uni.ac.nz, li@lab.xyz and ana@münchen.museum", "<email>, <email> and <email>"),
        ("{'Authorization': 'Token plainletters'}", "{'Authorization': 'Token <secret>'}"),
        ("bad token hf_" + "aB3" * 12, "bad token <secret>"),
        ("login(key='" + "0a1b" * 10 + "')", "login(key='<secret>')"),
        ('connect(password="open sesame")', 'connect(password="<secret>")'),
        ("token: 8f1c2d3e-aaaa-bbbb-cccc-1234567890ab.", "token: <secret>."),
        ("DB_PASSWORD=hunter2 python", "DB_PASSWORD=<secret> python"),
        ("Authorization: Bearer abc123def456ghi789", "Authorization: Bearer <secret>"),
        ("GPU-8f1c2d3e-aaaa-bbbb-cccc-1234567890ab", "GPU-<id>"),
    ],
)
def test_removes(text, wanted):
    assert redact(text) == wanted


@pytest.mark.parametrize(
    "text",
    [
        "the square root of a negative number; root = tree.root; Trainer(default_root_dir=root)",
        "torch.vmap(f), jvm, vm = make_vm()",
        "y = a / b // c /d + (e)/f/g + x[0]/2/n",
        "N/A, and/or, 1/2/3, train/loss, 'val/acc', '/'",
        "out = x@self.net + q@k.t() + x@w.T + x@layer.weight",
        "nvidia-curand-cu12==10.3.2.106",
        "See https://pytorch.org/docs/stable/notes/randomness.html.",
        "Expected key_padding_mask, pad_token='<pad>', token=next_token_logits, max_tokens=4096",
        "KeyError: 'encoder.layers.10.self_attn.in_proj_weight'",
        "Missing key: encoder_layer_10_attention_2_weight",
        "connect(password=password, api_key=self.key)",
        "unable to write to /dev/shm/torch_12_34 or load /usr/lib/x86_64-linux-gnu/libcuda.so.1",
        r"re.split('\\s+', text), '\\n'",
        "tcp on 127.0.0.1:29500",
        'File "<string>", line 1, in <module>',
    ],
)
def test_leaves_alone(text):
    assert redact(text) == text


def test_a_package_outside_site_packages_starts_at_its_name(tmp_path):
    (tmp_path / "fused/ops").mkdir(parents=True)
    (tmp_path / "fused/__init__.py").touch()
    (tmp_path / "fused/ops/__init__.py").touch()
    assert redact(f'File "{tmp_path}/fused/ops/loss.py"') == 'File "fused/ops/loss.py"'


def test_this_machine_by_default(monkeypatch):
    monkeypatch.setenv("HOME", "/home/o'neil (work)")
    monkeypatch.setenv("USER", "oneil7")
    monkeypatch.setenv("WANDB_API_KEY", "plainlooking")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "disabled")
    monkeypatch.setattr("socket.gethostname", lambda: "node042.cluster.acme")
    text = "/home/o'neil (work)/a.csv, oneil7 at node042, plainlooking, disabled"
    assert Redactor()(text) == "<path>, <user> at <host>, <secret>, disabled"


def test_the_values_of_secret_arguments_and_variables_go_wherever_they_turn_up(monkeypatch):
    monkeypatch.setenv("DB_PASS", "tulips")
    monkeypatch.setenv("DATABASE_URL", "postgres://jo:daffodil@db/runs")
    arguments = [
        "--db-password",
        "sesame",
        "--hub-token=zq81xk",
        "wandb.api_key=crocus",
        "--pad-token",
        "[UNUSED]",
    ]
    text = "tulips daffodil sesame zq81xk crocus [UNUSED]"
    assert Redactor(arguments=arguments)(text) == "<secret> " * 5 + "[UNUSED]"


def test_a_project_at_the_top_of_the_file_system_hides_paths_still():
    assert Redactor([Path("/")])("/srv/acme/a.csv") == "<path>"


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from([PROJECT, "marguerite", "/", "\\", " ", "'", ":", ".", "\n", "/\ue0009\ue001"]))
)
def test_no_arrangement_lets_the_user_through(pieces):
    assert "marguerite" not in redact(" ".join(pieces))
