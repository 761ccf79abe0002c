"""Decides whether a program that logged an exception, and later exits non-zero, exits over that exception.

A frame keeps its last line after it has returned. So each frame that was running when the exception was
logged can be asked, at the exit, whether the way that it ended follows from the place where it then stood.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import sys
import traceback
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, Callable, Iterable

from ..frames import frames_above, hide_in_summary
from ..places import USER, Places

if TYPE_CHECKING:
    from ..frames import Frames


def on_formatting(note: Callable[[Exception], None]) -> None:
    """Whoever logs or relays an exception formats it first: a logger, Hydra, a worker, a spawned rank."""
    describe = traceback.TracebackException.__init__

    @functools.wraps(describe)
    def noting(self: Any, exc_type: Any, exc_value: Any, *args: Any, **kwargs: Any) -> None:
        describe(self, exc_type, exc_value, *args, **kwargs)
        hide_in_summary(self.stack)
        if kwargs.get("_seen") is None and isinstance(exc_value, Exception):  # not one of its causes
            with contextlib.suppress(Exception):  # the program's logging must not fail on our account
                note(exc_value)

    traceback.TracebackException.__init__ = noting  # type: ignore[method-assign]


class _Standing:
    """A frame of the user's, and the line where it stood when the exception was logged."""

    def __init__(self, frame: FrameType) -> None:
        self.frame: FrameType | None = frame
        self.code, self.then = frame.f_code, frame.f_lineno
        self._last = self.then

    def last_line(self) -> int:
        if self.frame is not None:
            self._last = self.frame.f_lineno or self.then
        return self._last


class Logged:
    def __init__(self, error: Exception, places: Places, progress: int) -> None:
        self._places, self._progress = places, progress
        catcher = error.__traceback__.tb_frame if error.__traceback__ else sys._getframe()
        users = [frame for frame, _ in frames_above(catcher) if places[frame.f_code.co_filename] == USER]
        self._stood = [_Standing(frame) for frame in reversed(users)]

    def release_ended_frames(self) -> None:
        """A frame that has returned still holds its variables."""
        running = {frame for top in sys._current_frames().values() for frame, _ in frames_above(top)}
        for standing in self._stood:
            if standing.frame not in running:
                standing.last_line()
                standing.frame = None

    def explains_exit(self, progress: int) -> bool:
        flags: set[str] = set()
        follows = True
        for standing in self._stood:
            if standing.last_line() == standing.then:
                continue
            tree = _source_of(standing.code, self._places)
            then, last = _around(tree, standing.then), _around(tree, standing.last_line())
            if not then or not last:
                return False
            handlers = [node for node in then if isinstance(node, ast.ExceptHandler)]
            assigned = _assigned(handlers[-1] if handlers else then[-1])
            reads = _deciding_names(last, then)
            passed_on = bool(reads & assigned) or _in_same_statement(then, last)
            at_once = progress == self._progress and _comes_next(tree, then, last)
            follows = bool(reads & flags) or (follows and (passed_on or at_once))
            if handlers:
                flags |= assigned
        return follows


def handler_exits(error: Exception, frames: Frames, places: Places) -> bool:
    """Whether an exit in the error's handler is the handler's, and not the choice of a fallback it called."""
    catcher = error.__traceback__ and error.__traceback__.tb_frame
    running = [frame for frame, _ in frames]
    if catcher not in running:
        return True
    for frame in running[running.index(catcher) + 1 :]:
        if places[frame.f_code.co_filename] == USER:
            around = _around(_source_of(frame.f_code, places), frame.f_lineno or 0)
            inside = [node for node in around if node.lineno > frame.f_code.co_firstlineno]
            tests = [node.test for node in inside if isinstance(node, ast.If)]
            told = any(value is error for value in frame.f_locals.values())
            if tests and not told:
                return False
    return True


def _source_of(code: CodeType, places: Places) -> ast.AST:
    try:
        return ast.parse(places.text(places.source_of(code)[0]))
    except (SyntaxError, ValueError):
        return ast.parse("")


def _end(node: ast.AST) -> int:
    return max(getattr(it, "end_lineno", None) or getattr(it, "lineno", 0) for it in ast.walk(node))


def _around(tree: ast.AST, line: int) -> list[Any]:
    """The statements and handlers that hold a line, outermost first."""
    kinds = (ast.stmt, ast.ExceptHandler)
    return [node for node in ast.walk(tree) if isinstance(node, kinds) and node.lineno <= line <= _end(node)]


def _names(nodes: Iterable[ast.AST], context: type) -> set[str]:
    return {
        it.id if isinstance(it, ast.Name) else it.attr
        for node in nodes
        for it in ast.walk(node)
        if isinstance(it, (ast.Name, ast.Attribute)) and isinstance(it.ctx, context)
    }


def _assigned(node: ast.AST) -> set[str]:
    grown = [it.value for it in ast.walk(node) if isinstance(it, ast.Attribute) and it.attr == "append"]
    return _names([node], ast.Store) | _names(grown, ast.Load) - {"self"}


def _deciding_names(last: list[Any], then: list[Any]) -> set[str]:
    tests = [node.test for node in last if isinstance(node, ast.If) and node not in then]
    return _names([last[-1], *tests], ast.Load)


def _in_same_statement(then: list[Any], last: list[Any]) -> bool:
    """As in `if not main(): exit(1)`, or a handler's own `return 1`, which may pass through clean-up."""
    if then[-1] in last or (last[-1] in then and isinstance(last[-1], ast.With)):
        return True
    handlers = [node for node in then if isinstance(node, ast.ExceptHandler)]
    leaves = not handlers or any(isinstance(node, ast.Return) for node in ast.walk(handlers[-1]))
    cleaning = [it for node in then if isinstance(node, ast.Try) and leaves for it in node.finalbody]
    return any(node in last for node in [*handlers, *cleaning])


def _comes_next(tree: ast.AST, then: list[Any], last: list[Any]) -> bool:
    """As after a loop of retries: the end is unconditional, and no statement lies before it."""
    before, after = [node for node in then if node not in last], [node for node in last if node not in then]
    if not before or len(after) != 1:
        return False
    between = range(_end(before[0]) + 1, after[0].lineno)
    return not any(isinstance(node, ast.stmt) and node.lineno in between for node in ast.walk(tree))
