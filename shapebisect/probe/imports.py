"""Acts when a module is imported, so that the probe never imports one ahead of the user.

A script may set `CUDA_VISIBLE_DEVICES` or `OMP_NUM_THREADS` before its own `import torch`.
"""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from types import ModuleType
from typing import Any, Callable, ContextManager, Iterator


class _Finder:
    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[], ContextManager[None]]]] = {}
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.waiting or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.discard(name)
        loader: Any = spec and spec.loader
        if not hasattr(loader, "exec_module") or isinstance(loader, type):
            return spec
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            with contextlib.ExitStack() as stack:
                for context in self.waiting.pop(module.__name__, ()):
                    stack.enter_context(context())
                execute(module)

        loader.exec_module = exec_module
        return spec


_finder = _Finder()


def around_import(name: str, context: Callable[[], ContextManager[None]]) -> None:
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.waiting.setdefault(name, []).append(context)


def when_imported(name: str, action: Callable[[Any], None]) -> None:
    @contextlib.contextmanager
    def afterwards() -> Iterator[None]:
        yield
        action(sys.modules[name])

    if name in sys.modules:
        action(sys.modules[name])
    else:
        around_import(name, afterwards)
