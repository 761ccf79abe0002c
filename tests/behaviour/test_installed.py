import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).parents[2]


def test_the_wheel_does_the_main_job_from_an_environment_without_torch(project):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", project.root / "dist"]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    (wheel,) = (project.root / "dist").glob("*.whl")
    home = project.root / "environment"
    venv.create(home, symlinks=True)
    python = home / "bin/python"
    install = [sys.executable, "-m", "uv", "pip", "install", "--offline", "--no-cache", "--no-deps"]
    subprocess.run([*install, "--python", python, wheel], check=True, capture_output=True)
    # The light dependencies are linked in, so that the test needs no index.
    (packages,) = home.glob("lib/*/site-packages")
    for path in files_of(requirements("shapebisect") - {"torch", "shapebisect"}):
        (packages / path.name).symlink_to(path)
    assert project.run("-c", "import torch", command=[python]).returncode == 1

    project.write("train.py", "import torch\ntorch.nn.Linear(8, 2)(torch.ones(4, 5))\n")
    project.tool = (home / "bin/shapebisect",)
    assert project.reduce("train.py", "--python", sys.executable)["status"] == "reduced"
    assert "shapes cannot be multiplied" in project.python("out/repro.py").stderr


def requirements(name):
    needed = [Requirement(text) for text in metadata.requires(name) or () if name != "torch"]
    wanted = [it.name for it in needed if it.marker is None or it.marker.evaluate({"extra": ""})]
    return {canonicalize_name(name)}.union(*map(requirements, wanted))


def files_of(names):
    tops = {file.parts[0] for name in names for file in metadata.files(name)} - {"..", "__pycache__"}
    return [Path(sysconfig.get_path("purelib"), top) for top in tops]
