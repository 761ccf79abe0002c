"""The tool's own remarks, which go to standard error in one line each."""

import sys


def say(text: str) -> None:
    from shapebisect.report.markdown import one_line

    print(one_line(f"shapebisect: {text}"), file=sys.stderr)
