"""Compiles framewise/kernel.so."""
import subprocess
from pathlib import Path

package = Path(__file__).parent / "framewise"
subprocess.run(["cc", "-shared", "-fPIC", "kernel.c", "-o", "kernel.so"], cwd=package, check=True)
