"""The oracle that a text reducer's user writes: run the script, and look for the same error.

    oracle.py NOTES SCRIPT

NOTES is a folder. Its task.json says what to run and look for. It gets a byte in `calls` for each call, and
each script that failed the same way, so that a reducer that is stopped at the cap keeps its best.
"""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

SAME_FAILURE = "same failure"
# An edit can make a size huge or a loop endless, and must not take the machine with it.
MEMORY_BYTES = 4 << 30


def main(notes: Path, script: Path) -> int:
    task = json.loads((notes / "task.json").read_text())
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    with (notes / "calls").open("ab") as calls:
        calls.write(b".")
    with tempfile.TemporaryDirectory(dir=notes) as folder:
        try:
            source = script.read_bytes()
            copy = Path(folder, "train.py")
            copy.write_bytes(source)
            command = [task["python"], copy.name, *task["args"]]
            ended = subprocess.run(
                command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=task["timeout"]
            )
        except (FileNotFoundError, subprocess.TimeoutExpired):
            return 1
    if not (ended.returncode and re.search(task["error"], ended.stderr.decode(errors="replace"))):
        return 1
    draft = notes / f"{os.getpid()}.draft"
    draft.write_bytes(source)
    draft.replace(notes / f"{len(source)}.found")
    print(SAME_FAILURE)
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
