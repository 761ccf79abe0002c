"""Replays the recorded step at its real sizes: as it was, and then with each of many changes.

The tool copies this package beside a candidate, with a plan. Answers go to a file, a line of JSON each, so
that those given before a timeout still count.
"""

from __future__ import annotations

import contextlib
import json
import sys
import time
from typing import Any

import torch

from .sheet import Sheet
from .shortcuts import limit_memory, skipping_arithmetic
from .watch import Watch


def main(plan_file: str, answers_file: str) -> None:
    with open(plan_file, encoding="utf-8") as file:
        plan: dict[str, Any] = json.load(file)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    sys.setrecursionlimit(10_000)
    with contextlib.ExitStack() as stack:
        answers = stack.enter_context(open(answers_file, "w", encoding="utf-8", buffering=1))
        stack.enter_context(torch.no_grad())
        if plan["is_large"]:
            stack.enter_context(skipping_arithmetic())
        limit_memory(plan["most_bytes"])
        sheet = Sheet(plan, stack.enter_context(Watch()))
        answers.write(json.dumps(sheet.as_recorded(with_facts=plan["wants_facts"])) + "\n")
        deadline = time.process_time() + plan["seconds"]
        for number, change in enumerate(plan["changes"]):
            if time.process_time() > deadline:
                break
            effect = sheet.with_change(change)
            if effect is not None:
                answers.write(json.dumps({"change": number, **effect}) + "\n")
