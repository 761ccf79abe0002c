"""The import statement in which a program failed."""

import ast
import contextlib

from shapebisect.model.capture import Capture

Import = ast.Import | ast.ImportFrom


def failed_import(capture: Capture) -> Import | None:
    """The statement that the user's innermost frame was running, if it is an import."""
    if capture.failure.kind != "exception" or not capture.failure.stack:
        return None
    place = capture.failure.stack[0]
    if "import" not in place.text:
        return None
    # A cell with magics does not parse as a whole.
    for source, line in ((capture.sources.get(place.source_key, ""), place.line), (place.text, 1)):
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, Import) and node.lineno <= line <= (node.end_lineno or line):
                    return node
    return None
