"""Puts the edited files in place, where nothing that the program does can reach the user's own."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import shutil
import sys
import tempfile

from ..places import is_under
from ..protocol import Rehearsal
from ..runner.confine import confine
from .mirror import mirror, mirrored
from .overlay import isolate, overlay

# These libraries would spend minutes on the network that is not there.
_OFFLINE = {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "offline"}


def set_stage(asked: Rehearsal) -> Rehearsal:
    """Returns what was asked, with the paths that it has from now on."""
    scratch, temporary = os.getcwd(), os.path.realpath(tempfile.gettempdir())
    writable = [scratch, asked["results"]]
    isolated = bool(asked["overlaid"]) and isolate()
    if isolated:
        writable += overlay(asked["overlaid"], scratch, kept=writable)

    def is_writable(path: str) -> bool:
        return any(is_under(path, folder) for folder in writable)

    if not all(map(is_writable, [asked["cwd"], *asked["files"]])):
        asked = _in_a_mirror(asked, os.path.join(scratch, "mirror"))
    if not is_writable(temporary):
        os.environ["TMPDIR"] = tempfile.tempdir = scratch
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.join(scratch, "compile")
    if asked["confined"]:
        confine(writable, network=isolated)
    for path, content in asked["files"].items():
        _replace(path, content)
    os.chdir(asked["cwd"])
    os.environ["PWD"] = asked["cwd"]
    os.environ.update(_OFFLINE)
    if "huggingface_hub.constants" in sys.modules:  # it has read its variable already
        vars(sys.modules["huggingface_hub.constants"])["HF_HUB_OFFLINE"] = True
    return asked


def _in_a_mirror(asked: Rehearsal, scratch: str) -> Rehearsal:
    project = asked["cwd"]
    mirror(project, scratch, [asked["cwd"], *asked["files"]], asked["since"])

    def moved(text: str) -> str:
        """Also for an argument such as `--out=/project/runs`."""
        before, found, path = text.partition(project)
        is_path = found and before[-1:] in ("", "=") and is_under(project + path, project)
        return before + mirrored(project + path, scratch) if is_path else text

    sys.path[:] = map(moved, sys.path)
    there = asked.copy()
    there["cwd"], there["target"] = moved(asked["cwd"]), moved(asked["target"])
    there["args"] = list(map(moved, asked["args"]))
    there["files"] = {mirrored(path, scratch): content for path, content in asked["files"].items()}
    return there


def _replace(path: str, content: str) -> None:
    os.remove(path)  # it may be read-only, or a link to the user's own
    shutil.copyfile(content, path)
    with contextlib.suppress(OSError):  # cached code goes by size and whole seconds
        os.remove(importlib.util.cache_from_source(path))
