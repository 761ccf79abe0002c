"""Finds where a named number was written: a keyword, a default, an option, or a key of a config file.

Settings pass through objects and libraries that nothing records, so they are found by name and value.
"""

import ast
import os
import re
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from shapebisect.facts.origins.bindings import default_of
from shapebisect.facts.origins.scopes import Scope
from shapebisect.facts.origins.terms import Known, Term, same
from shapebisect.facts.source import Function, last_name

if TYPE_CHECKING:
    from shapebisect.facts.origins.resolver import Resolver

MOST_FILES_SEEN, LARGEST_FILE = 5000, 1 << 18
_NAME_VALUES = ast.keyword | ast.Dict | ast.Assign | ast.Call | ast.ClassDef | ast.Module | Function
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg")
_HOLDS_NO_CONFIG = re.compile(r"\..*|__pycache__|node_modules|.*venv|wandb|outputs|multirun|shapebisect-out")
_ENTRY = re.compile(rb"""(?<![\w.-])["']?([A-Za-z_][\w-]*)["']? *[:=] *(-?\d+|\[[\d, -]+\])(?![\w.])""")


class Settings:
    def __init__(self, resolver: "Resolver", folder: Path | None) -> None:
        self.resolver, self.folder = resolver, folder
        self._found: dict[tuple[str, str], Term | None] = {}
        self._named = cache(self._find_named)
        self._nodes = cache(
            lambda tree: [it for it in self._nodes_that_may_have_run(tree) if isinstance(it, _NAME_VALUES)]
        )

    def written(self, name: str, value: Known) -> Term | None:
        numbers = value if isinstance(value, tuple | list) else [value]
        if not numbers or not all(isinstance(number, int) for number in numbers):
            return None
        key = (name, repr(value))
        if key not in self._found:
            self._found[key] = None  # `width=cfg.width` must not lead to itself
            self._found[key] = self._search(name, value)
        return self._found[key]

    def _search(self, name: str, value: Known) -> Term | None:
        """A value that is given overrides one in a file, and that overrides a default."""
        given, defaults = self._named(name)
        for node in (*given, *self._in_files(name, value), *defaults):
            term = self.resolver.follow(node, self._scope_of(node))
            # One that only hands the setting on, as `width=cfg.width` does, ends in no literal.
            if same(term.value, value) and any(isinstance(it, ast.Constant) for it in term.nodes):
                return term
        return None

    def _find_named(self, name: str) -> tuple[list[ast.expr], list[ast.expr]]:
        """The values that the code gives to a name, and its defaults."""
        trees = dict.fromkeys([*self.resolver.index.trees_with(name), *self._trees_with_option(name)])
        nodes = [node for tree in trees for node in self._nodes(tree)]
        given = [value for node in nodes for value in _given(node, name)]
        return given, [value for node in nodes for value in self._defaults(node, name)]

    def _nodes_that_may_have_run(self, tree: ast.Module) -> Iterator[ast.AST]:
        """An imported file's demonstration under `if __name__ == "__main__"` has not."""
        index, stack = self.resolver.index, self.resolver.timeline.failed_at
        is_script = not stack or index.key_of(stack[-1]) == index.key_of(tree)
        yield tree
        for statement in tree.body:
            if is_script or not (isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)):
                yield from ast.walk(statement)

    def _trees_with_option(self, name: str) -> list[ast.Module]:
        return self.resolver.index.trees_with("--" + name.replace("_", "-"))

    def _defaults(self, node: ast.AST, name: str) -> Iterator[ast.expr]:
        if isinstance(node, ast.Call) and last_name(node) in ("add_argument", "option"):
            keywords = {it.arg: it.value for it in node.keywords}
            flags = [it.value for it in (*node.args, keywords.get("dest")) if isinstance(it, ast.Constant)]
            if "default" in keywords and any(str(it).lstrip("-").replace("-", "_") == name for it in flags):
                yield keywords["default"]
        elif isinstance(node, ast.ClassDef | ast.Module):
            bindings = self.resolver.bindings.table(node).get(name, ())
            yield from (it.value for it in bindings if isinstance(it.value, ast.expr) and not it.path)
        elif isinstance(node, Function) and (default := default_of(node, name)):
            yield default

    def _scope_of(self, node: ast.AST) -> Scope:
        resolver = self.resolver
        function = resolver.index.function_of(node)
        scope = resolver.timeline.scope_at(resolver.timeline.failed_at, resolver.timeline.end)
        while scope is not None and scope.function is not function:
            scope = scope.caller
        if isinstance(function, ast.Module):
            return resolver.module_scope(function)
        return scope or Scope(function, resolver.timeline.end)

    def _in_files(self, name: str, value: Known) -> list[ast.expr]:
        """Of several files with this entry: the one that agrees best with the run, or the code names."""
        wanted = list(value) if isinstance(value, tuple) else value
        holders = {}
        for key, entries in self._files.items():
            nodes = [node for entry, node in entries if entry == name and ast.literal_eval(node) == wanted]
            if nodes:
                holders[key] = nodes[0]
        fit = {key: self._fit(key) for key in holders}
        best = [key for key in holders if fit[key] == max(fit.values())]
        return [holders[key] for key in best] if len(best) == 1 else []

    def _fit(self, key: str) -> tuple[int, bool]:
        seen = self._numbers_seen
        entries = [(name, node.value) for name, node in self._files[key] if isinstance(node, ast.Constant)]
        agreement = sum(1 if value in seen[name] else -1 for name, value in entries if name in seen)
        others = (text for other, text in self.resolver.index.sources.items() if other != key)
        return agreement, any(re.search(rf"\b{re.escape(Path(key).stem)}\b", text) for text in others)

    @cached_property
    def _numbers_seen(self) -> dict[str, set[int]]:
        variables = self.resolver.variables
        tables: list[Known] = [*variables.frames, *variables.globals.values()]
        tables += [names for it in variables.objects for names in (it.attributes, *it.frames)]
        seen: dict[str, set[int]] = {}
        for table in tables:
            for name, held in table.items():
                if isinstance(held, dict):
                    tables.append(held)
                elif isinstance(held, int):
                    seen.setdefault(name, set()).add(held)
        return seen

    @cached_property
    def _files(self) -> dict[str, list[tuple[str, ast.expr]]]:
        """The entries of each config file that are a number or a list of them, found line by line."""
        found = {}
        for path in self._config_paths():
            assert self.folder is not None
            key = path.relative_to(self.folder).as_posix()
            try:
                text = path.read_text(encoding="utf-8-sig")
            except (OSError, UnicodeError):
                continue
            found[key] = list(_entries(text))
            for _, node in found[key]:
                for part in ast.walk(node):
                    self.resolver.index.add_setting(key, text, part)
        return found

    def _config_paths(self) -> Iterator[Path]:
        if self.folder is None:
            return
        seen = 0
        for folder, inner, names in os.walk(self.folder):
            inner[:] = sorted(name for name in inner if not _HOLDS_NO_CONFIG.fullmatch(name))
            seen += len(names) + len(inner)
            paths = (Path(folder, name) for name in sorted(names) if name.endswith(_CONFIG_SUFFIXES))
            yield from (path for path in paths if path.is_file() and path.stat().st_size <= LARGEST_FILE)
            if seen > MOST_FILES_SEEN:
                return


def _given(node: ast.AST, name: str) -> Iterator[ast.expr]:
    match node:
        case ast.keyword() if node.arg == name:
            yield node.value
        case ast.Dict():
            pairs = zip(node.keys, node.values, strict=True)
            yield from (value for key, value in pairs if isinstance(key, ast.Constant) and key.value == name)
        case ast.Assign(targets=[ast.Attribute() as target]) if target.attr == name:
            yield node.value
        case ast.Assign(targets=[ast.Subscript(slice=ast.Constant() as key)]) if key.value == name:
            yield node.value


def _entries(text: str) -> Iterator[tuple[str, ast.expr]]:
    for number, line in enumerate(text.encode().split(b"\n"), 1):
        for entry in _ENTRY.finditer(line.partition(b"#")[0]):
            try:
                value = ast.parse(entry[2], mode="eval").body
            except SyntaxError:  # such as 007
                continue
            for node in ast.walk(value):
                if isinstance(node, ast.expr) and node.end_col_offset is not None:
                    node.lineno = node.end_lineno = number
                    node.col_offset += entry.start(2)
                    node.end_col_offset += entry.start(2)
            yield entry[1].decode().replace("-", "_"), value
