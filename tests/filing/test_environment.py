import ast
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from markdown_it import MarkdownIt

from shapebisect.model.environment import Distribution, Environment, Package, System, TorchBuild
from shapebisect.probe.environment import binaries as environment_binaries
from shapebisect.probe.environment import system as environment_system
from shapebisect.report.environment import environment_text
from shapebisect.report.environment_warnings import warnings_of
from shapebisect.target.environment import package_facts, start_environment
from shapebisect.target.interpreter import PROBE

OLD_PYTHONS = sorted(Path.home().glob(".pyenv/versions/3.7.*/bin/python"))


def fields(text):
    head = text[text.index("PyTorch version") : text.index("Versions of relevant libraries")]
    return re.findall(r"^([^:\n]+): ?(.*)", head.partition("\nCPU:")[0], re.M)


def program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.mark.corpus
def test_labels_and_values_are_those_of_collect_env(tool):
    command = [sys.executable, "-m", "torch.utils.collect_env"]
    theirs = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    ours = tool("env", "--python", sys.executable).stdout
    assert [label for label, _ in fields(ours)] == [label for label, _ in fields(theirs)]
    # By design: our cuDNN is the one that torch loaded, and a CPU build's CUDA is None even beside nvcc.
    differing = {label for label, _ in set(fields(ours)) - set(fields(theirs))}
    assert differing <= {"cuDNN version", "CUDA used to build PyTorch"}
    assert "\nCPU:\n" in ours
    assert set(re.findall(r"^\[pip3\] (?:torch|numpy)==.*", theirs, re.M)) <= set(ours.splitlines())
    assert "[pip3] transformers==" in ours
    assert "Warnings" not in ours or "GPU" in ours


def test_collecting_in_process_round_trips_and_leaves_cuda_alone():
    script = (
        "import json, torch\n"
        "from shapebisect.probe.environment import collect\n"
        "from shapebisect.probe.environment.torch_build import torch_facts\n"
        "torch.version.cuda, torch.cuda.is_available = '12.4', lambda: __import__('os')._exit(9)\n"
        "print(json.dumps([collect(torch_facts(torch)), torch.__version__]))\n"
    )
    data, version = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    environment = Environment.from_json(data)
    assert environment.torch.version == version
    assert environment.torch.cpu_capability
    assert Environment.from_json(json.loads(json.dumps(environment.to_json()))) == environment
    assert sys.prefix not in json.dumps(data)


@pytest.mark.parametrize("data", [[], {"torch": 3}, {"packages": [{}]}, {"variables": []}, {"conda": 1}])
def test_malformed_json_is_refused(data):
    with pytest.raises(ValueError, match="malformed"):
        Environment.from_json(data)


def test_without_torch_or_pip(tool, bare):
    bare.register("transformers", "4.44.0")
    bare.register("acme-internal", "1.0")
    done = tool("env", "--python", bare.python)
    assert done.returncode == 0
    assert "PyTorch version: N/A" in done.stdout
    assert "- torch is not installed" in done.stdout
    assert "[pip3] transformers==4.44.0" in done.stdout
    assert "acme" not in done.stdout


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (
            "raise OSError(__file__ + ': libcudnn.so.9 is missing')",
            "raised OSError: torch/__init__.py: libcudnn.so.9 is missing",
        ),
        ("import ctypes\nctypes.string_at(0)", "died of SIGSEGV at python3"),
        (
            "import os\nprint('OMP: Error #15', flush=True)\nos._exit(3)",
            "exited with status 3: OMP: Error #15",
        ),
    ],
)
def test_a_broken_torch_is_described(tool, bare, source, said):
    bare.add_torch(source)
    done = tool("env", "--python", bare.python, cwd=bare.folder)
    assert done.returncode == 0
    assert f"- `import torch` {said}" in done.stdout
    assert "PyTorch version: 2.4.0+cpu" in done.stdout
    assert str(bare.folder) not in done.stdout
    assert not list(bare.folder.glob("core*"))


def test_an_import_that_hangs_is_ended(bare, tmp_path):
    pid = tmp_path / "pid"
    bare.add_torch(f"import os, time\nopen({str(pid)!r}, 'w').write(str(os.getpid()))\ntime.sleep(600)")
    environment = start_environment(bare.python, timeout=5).wait()
    assert environment.problems == ("`import torch` did not end in 5 s",)
    assert not psutil.pid_exists(int(pid.read_text()))


def test_the_cheap_mode_never_imports_torch(bare, tmp_path):
    bare.add_torch(f"open({str(tmp_path / 'imported')!r}, 'w')")
    pending = start_environment(bare.python, import_torch=False)
    assert pending.wait().torch.version == "2.4.0+cpu"
    assert pending.wait({"cpu_capability": "AVX2"}).torch.cpu_capability == "AVX2"
    assert not (tmp_path / "imported").exists()


def test_an_interpreter_that_does_not_work(tool, tmp_path):
    broken = program(tmp_path / "python", "echo 'no such environment' >&2; exit 4")
    assert start_environment(broken).wait().problems == (
        "the interpreter exited with status 4: no such environment",
    )
    for python in (broken, tmp_path / "missing"):
        done = tool("env", "--python", python)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_a_command_that_hangs_costs_only_its_own_answer(tmp_path):
    slow = program(tmp_path / "nvidia-smi", "exec sleep 600")
    said, problems = environment_system.run_commands({"gpus": [str(slow)], "echo": ["echo", "hi"]}, 2)
    assert said == {"echo": "hi\n"}
    assert problems == [f"{slow} did not answer in 2 s"]


def test_gpus_variables_and_conda_in_every_format(tool, bare, tmp_path):
    bare.add_torch()
    (bare.folder / "conda-meta").mkdir()
    for name in ("pytorch-2.1.0-py3.11_cpu_0", "zlib-1.3-h0"):
        (bare.folder / "conda-meta" / f"{name}.json").write_text("{}")
    smi = program(tmp_path / "bin/nvidia-smi", "echo '0, NVIDIA A10, 550.54'; echo '1, NVIDIA A10, 550.54'")
    env = {
        "PATH": f"{smi.parent}{os.pathsep}{os.defpath}",
        "CUDA_LAUNCH_BLOCKING": "1",
        "TORCH_LOGS": "```\x1b[31m",
        "LD_LIBRARY_PATH": "/home/marguerite/lib",
        "TORCH_HUB_TOKEN": "correct-horse",
    }
    text, markdown, as_json = (
        tool("env", "--python", bare.python, "--format", form, env=env).stdout
        for form in ("text", "markdown", "json")
    )
    assert "GPU models and configuration: \nGPU 0: NVIDIA A10\nGPU 1: NVIDIA A10\n" in text
    assert "Nvidia driver version: 550.54" in text
    assert re.search(r"\[conda\] pytorch +2\.1\.0 +py3\.11_cpu_0\n\n", text)
    assert "CUDA_LAUNCH_BLOCKING=1\n" in text
    assert [token.content for token in MarkdownIt().parse(markdown) if token.type == "fence"] == [text]
    assert json.loads(as_json)["warnings"] == [
        "this machine has an NVIDIA GPU, but torch 2.4.0+cpu is a CPU build",
        "torch is installed twice: 2.1.0 by conda, and 2.4.0+cpu by pip",
    ]
    assert not re.search("marguerite|correct-horse|\x1b", text + markdown + as_json)


@pytest.mark.skipif(not OLD_PYTHONS, reason="needs Python 3.7")
def test_on_python_3_7(tool):
    assert "Python version: 3.7." in tool("env", "--python", OLD_PYTHONS[0]).stdout


def test_the_probe_keeps_to_the_syntax_of_python_3_7():
    files = list(PROBE.glob("environment/*.py"))
    assert files
    for file in files:
        ast.parse(file.read_text(), feature_version=(3, 7))


@pytest.mark.parametrize(
    ("torch", "package", "warning"),
    [
        ("2.4.0+cu121", Distribution("torchvision", "0.18.0", ("torch (==2.3.0)",)), "requires torch==2.3.0"),
        ("2.4.0+cu121", Distribution("torchvision", "0.19.0+cu124", ("torch==2.4.0",)), None),
        ("2.4.0+cu121", Distribution("torchvision", "0.19.0+cu118"), "was built for CUDA 11"),
        ("2.4.0+cu121", Distribution("torch-scatter", "2.1.2+pt21cu121"), "was built for torch 2.1"),
        ("2.10.0", Distribution("flash-attn", "2.8+cu12torch2.10cxx11abiTRUE"), None),
        ("2.5.0a0+git1234", Distribution("torchao", "0.5", ("torch>=2.5",)), None),
        ("2.4.0", Distribution("timm", "1", ("torch<2; python_version < '3.8'", "torch >>> 1")), None),
        ("2.2.2", Distribution("numpy", "2.0.1"), "built for NumPy 1"),
        ("2.3.0", Distribution("numpy", "2.0.1"), None),
        ("2.4.0", Distribution("torch", "2.1.0"), "`import torch` finds 2.4.0"),
        ("not a version", Distribution("torchvision", "odd", ("torch==1",)), None),
    ],
)
def test_warnings(torch, package, warning):
    found = warnings_of(Environment(TorchBuild(version=torch), packages=(package,)))
    assert [warning in text for text in found] == ([True] if warning else [])


def test_a_driver_that_torch_cannot_use():
    torch = TorchBuild("2.4.0", cuda="12.4", cuda_available=False)
    environment = Environment(torch, System(gpus="GPU 0: Tesla K80", driver="470.1"))
    assert "cannot use the GPU with driver 470.1" in environment_text(environment, str)


def test_two_installs_are_noticed_but_an_editable_one_is_not(bare):
    bare.register("numpy", "1.26.4")
    bare.register("numpy", "2.0.0")
    bare.register("timm", "1.0")
    bare.write("timm.egg-info/PKG-INFO", "Name: timm\nVersion: 1.0\n")
    bare.write("~imm-0.9.dist-info/METADATA", "Name: timm\nVersion: 0.9\n")
    environment = start_environment(bare.python, import_torch=False).wait()
    assert warnings_of(environment) == ["torch is not installed", "numpy is installed 2 times: 1.26.4, 2.0.0"]


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs ELF and a compiler")
def test_an_extension_for_another_torch_is_found_by_its_symbols(bare):
    real_torch = Path(importlib.util.find_spec("torch").origin).parent
    bare.add_torch()
    (bare.site / "torch/lib").symlink_to(real_torch / "lib")
    symbols = {"fits": "_ZN3c108GradMode10is_enabledEv", "stale": "_ZN3c107RemovedEv"}
    for name, symbol in symbols.items():
        source = bare.write(f"{name}/op.c", f"void {symbol}(void); void op(void) {{ {symbol}(); }}")
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", source.with_suffix(".so")], check=True)
        bare.write(f"{name}/torn.so", "\x7fELF\x02\x01 and no more")
        bare.register(name, "1.0", "Requires-Dist: torch", files=[f"{name}/op.so", f"{name}/torn.so"])
    environment = start_environment(bare.python, import_torch=False).wait()
    assert [package.name for package in environment.packages] == ["fits", "stale", "torch"]
    [warning] = warnings_of(environment)
    assert "stale 1.0 was compiled against another torch: it needs the symbol _ZN3c107RemovedEv" in warning
    assert environment_binaries.TorchSymbols(str(bare.site)).first_missing({b"_ZN3c107RemovedEv"}) is None


@pytest.mark.parametrize(
    ("header", "tracker"),
    [
        ("Project-URL: Bug Tracker, https://example.org/loss/issues", "https://example.org/loss/issues"),
        ("Home-page: https://github.com/acme/loss.git", "https://github.com/acme/loss/issues"),
        (
            "Project-URL: Source, https://github.com/acme/loss/tree/main",
            "https://github.com/acme/loss/issues",
        ),
        ("Home-page: https://example.org", None),
        ("Project-URL: Issues, https://me:password@example.org/issues", None),
        ("Project-URL: Issues, javascript:alert(1)", None),
    ],
)
def test_a_package_is_found_by_the_module_that_it_provides(bare, header, tracker):
    bare.register("Acme-Loss", "0.3", header, files=["fused/__init__.py"])
    assert package_facts(bare.python, "fused.ops") == Package("Acme-Loss", "0.3", tracker)


def test_an_editable_package_and_an_unknown_one(bare, tmp_path):
    (tmp_path / "checkout/fused").mkdir(parents=True)
    (tmp_path / "checkout/fused/__init__.py").touch()
    bare.write("acme.pth", str(tmp_path / "checkout"))
    bare.register("acme", "0.3")
    origin = {"url": (tmp_path / "checkout").as_uri(), "dir_info": {"editable": True}}
    bare.write("acme-0.3.dist-info/direct_url.json", json.dumps(origin))
    assert package_facts(bare.python, "fused") == Package("acme", "0.3")
    assert package_facts(bare.python, "absent") == Package("absent")
