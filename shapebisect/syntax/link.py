"""Joins a script and the user's modules that it imports into one module."""

import builtins
import posixpath
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import libcst as cst

from shapebisect.model.failure import Place
from shapebisect.syntax import tidy
from shapebisect.syntax.scopes import Scopes, Variable, imported_as
from shapebisect.syntax.tree import (
    Change,
    Node,
    Statement,
    block,
    code,
    dotted,
    find,
    is_import,
    replace,
    small,
    unused_name,
    walk,
)

_CELL = re.compile(r"(.*\.ipynb)#(\d+)")
_MAGIC = re.compile(r"^([ \t]*)[%!].*", re.M)
_MAIN_GUARD = re.compile(r"""__name__ *== *(["'])__main__\1""")


@dataclass(frozen=True)
class Origin:
    key: str
    place: Place
    last_line: int


@dataclass(frozen=True)
class Linked:
    module: cst.Module
    origins: Mapping[str, Origin]
    """By the tag that each statement carries."""


@dataclass(eq=False)
class _Unit:
    """One of the user's modules; a package without `__init__.py` is an empty one."""

    path: str
    """Without `.py` or `/__init__.py`."""
    key: str
    scopes: Scopes
    aliases: dict[Variable, "_Unit | tuple[_Unit, str]"] = field(default_factory=dict)
    stars: list["_Unit"] = field(default_factory=list)
    changes: dict[Node, Change] = field(default_factory=dict)
    needs: dict[Node, list["_Unit"]] = field(default_factory=dict)


def cells_of(sources: Mapping[str, str], key: str) -> list[str]:
    """The keys that share a namespace with this one, in order."""
    notebook = cell[1] if (cell := _CELL.fullmatch(key)) else key
    found = [cell for other in sources if (cell := _CELL.fullmatch(other)) and cell[1] == notebook]
    return [cell[0] for cell in sorted(found, key=lambda cell: int(cell[2]))] or [key]


def is_main_guard(statement: Node) -> bool:
    return isinstance(statement, cst.If) and bool(_MAIN_GUARD.fullmatch(code(statement.test)))


def link(sources: Mapping[str, str], entry: Sequence[str], root: str = "") -> Linked:
    """`entry` is the script's key, or those of a notebook's cells. `__file__` is put under `root`."""
    return _Linker(sources, entry, root).linked()


class _Linker:
    def __init__(self, sources: Mapping[str, str], entry: Sequence[str], root: str) -> None:
        self.sources, self.root = sources, root
        self.origins: dict[str, Origin] = {}
        self.files = {
            re.sub(r"(/__init__)?\.py$", "", _posix(key)): key for key in sources if key.endswith(".py")
        }
        self.folders = {str(folder) for path in self.files for folder in PurePosixPath(path).parents}
        self.units: dict[str, _Unit] = {}
        self.home = posixpath.dirname(_posix(entry[0]))
        self.main = self._load(next((path for path, key in self.files.items() if key == entry[0]), ""), entry)

    def linked(self) -> Linked:
        uses = [(unit, *use) for unit in self.units.values() for use in self._uses(unit)]
        names = self._names(uses)
        for unit, node, meaning in uses:
            if isinstance(meaning, _Unit):
                unit.changes[node] = cst.parse_expression('__import__("__main__")')
            elif meaning.name == "__file__" and not meaning.bindings:
                unit.changes[node] = cst.SimpleString(repr(posixpath.join(self.root, unit.key)))
            elif dotted(node) != (name := names.get(meaning, meaning.name)):
                alias = unit.scopes.parent[node]
                if isinstance(alias, cst.ImportAlias):
                    unit.changes.setdefault(alias, alias.with_changes(asname=cst.AsName(cst.Name(name))))
                else:
                    unit.changes[node] = cst.Name(name)
        body = list(self._statements(self.main, set()))
        imports = {code(statement): statement for statement in reversed(body) if is_import(statement)}
        body = [one for one in body if not is_import(one) or imports[code(one)] is one]
        body.sort(key=lambda statement: not code(statement).startswith("from __future__ "))
        return Linked(cst.Module(body), self.origins)

    def _load(self, path: str, keys: Sequence[str]) -> _Unit:
        module = cst.Module([statement for key in keys for statement in self._parse(key)])
        unit = self.units[path] = _Unit(path, _posix(keys[0]) if keys else "", Scopes(module))
        for top in module.body:
            for statement in filter(is_import, walk(top)):
                unit.needs.setdefault(top, []).extend(self._follow(unit, statement))
        return unit

    def _parse(self, key: str) -> list[Statement]:
        cell = _CELL.fullmatch(key)
        rows = self.sources[key].replace("\r\n", "\n").split("\n")

        def tag(first: int, last: int) -> str:
            place = Place(cell[1] if cell else key, first, cell and int(cell[2]), rows[first - 1].strip())
            # The repro shows the tag: no folder above the project, and nothing that ends a comment.
            label = re.sub(r"^(?:\.\.|/|\w:).*[/\\]", "", str(place))
            label = "".join(char if char.isprintable() and char != "#" else "?" for char in label)
            self.origins[label] = Origin(key, place, last)
            return label

        source = self.sources[key]
        return block(tidy.parse(source, tag) or tidy.parse(_MAGIC.sub(r"\1pass", source), tag))

    def _unit(self, path: str) -> _Unit | None:
        path = posixpath.normpath(path)
        if path not in self.units and (path in self.files or path in self.folders):
            self._load(path, [self.files[path]] if path in self.files else [])
        return self.units.get(path)

    def _top_level(self, name: str) -> str | None:
        """The path of the user's package or module that `import name` finds."""
        known = [*self.files, *sorted(self.folders)]
        for path in (posixpath.join(self.home, name), name):
            if path in known:
                return path
        if name in sys.stdlib_module_names or name == "torch":
            return None
        roots = (path for path in known if posixpath.dirname(path) not in self.files)
        return next((path for path in roots if posixpath.basename(path) == name), None)

    def _chain(self, unit: _Unit, name: str, level: int) -> list[_Unit]:
        """Each package down to the named module; empty if that is not the user's."""
        parts = name.split(".") if name else []
        if level:
            start: str | None = posixpath.join(posixpath.dirname(unit.key), *[".."] * (level - 1))
        else:
            start = self._top_level(parts.pop(0))
        if start is None:
            return []
        chain = [self._unit(posixpath.join(start, *parts[:count])) for count in range(len(parts) + 1)]
        return [link for link in chain if link] if all(chain) else []

    def _follow(self, unit: _Unit, statement: Node) -> list[_Unit]:
        """Note what an import of the user's modules binds, remove it, and return the modules that it runs."""
        action, needed = small(statement), []
        bound = {
            name.value: unit.scopes.of[name] for name in find(statement, cst.Name) if name in unit.scopes.of
        }
        if isinstance(action, cst.Import):
            for alias in action.names:
                if chain := self._chain(unit, dotted(alias.name), 0):
                    unit.aliases[bound[imported_as(alias)]] = chain[-1 if alias.asname else 0]
                    unit.changes[alias] = None
                    needed += chain
            if all(alias in unit.changes for alias in action.names):
                unit.changes[statement] = None
        elif isinstance(action, cst.ImportFrom):
            needed = self._chain(unit, dotted(action.module), len(action.relative))
            if needed:
                unit.changes[statement], source = None, needed[-1]
                if isinstance(action.names, cst.ImportStar):
                    unit.stars.append(source)
                for alias in find(action, cst.ImportAlias):
                    unit.aliases[bound[imported_as(alias)]] = (source, dotted(alias.name))
                    needed += filter(None, [self._unit(f"{source.path}/{dotted(alias.name)}")])
        return needed

    def _member(
        self, unit: _Unit, name: str, seen: frozenset[object] = frozenset()
    ) -> Variable | _Unit | None:
        """What `unit.name` is, through any re-exports."""
        if (unit, name) not in seen:
            seen |= {(unit, name)}
            variable = unit.scopes.variables.get((unit.scopes.module, name))
            if variable is not None and variable.bindings:
                return self._meaning(unit, variable, seen)
            for star in reversed(unit.stars):
                if found := self._member(star, name, seen):
                    return found
        return self.units.get(posixpath.normpath(f"{unit.path}/{name}"))

    def _meaning(
        self, unit: _Unit, variable: Variable, seen: frozenset[object] = frozenset()
    ) -> Variable | _Unit:
        alias = unit.aliases.get(variable)
        if isinstance(alias, tuple):
            return self._member(*alias, seen) or variable
        if alias is None and not variable.bindings and unit.stars:
            return self._member(unit, variable.name, seen) or variable
        return alias or variable

    def _uses(self, unit: _Unit) -> Iterator[tuple[Node, Variable | _Unit]]:
        """Each name or dotted name that means a global of some module, or a module."""
        scopes = unit.scopes
        for node, variable in scopes.of.items():
            if variable.owner is not scopes.module and variable not in unit.aliases:
                continue
            meaning = self._meaning(unit, variable)
            while isinstance(meaning, _Unit) and isinstance(outer := scopes.parent[node], cst.Attribute):
                if (member := self._member(meaning, outer.attr.value)) is None:
                    break
                node, meaning = outer, member
            if not (variable in unit.aliases and is_import(scopes.statement(node))):
                yield node, meaning

    def _names(self, uses: list[tuple[_Unit, Node, Variable | _Unit]]) -> dict[Variable, str]:
        """A name for each global, which is its own unless that would now mean something else."""
        captured = set()
        for unit, node, meaning in uses:
            if isinstance(meaning, Variable) and dotted(node) != meaning.name:
                scopes = (scope for scope in unit.scopes.ancestors(node) if scope is not unit.scopes.module)
                if any((scope, meaning.name) in unit.scopes.variables for scope in scopes):
                    captured.add(meaning)
        builtin = {m.name for _, _, m in uses if isinstance(m, Variable) and not m.bindings} & set(
            dir(builtins)
        )
        everything = {name for unit in self.units.values() for name in unit.scopes.names()}
        holders: dict[str, object] = dict.fromkeys(builtin)
        names = {}
        for unit in self.units.values():
            for variable in unit.scopes.variables.values():
                if (
                    variable.owner is unit.scopes.module
                    and variable.bindings
                    and variable not in unit.aliases
                ):
                    identity = _imported(unit.scopes, variable) or variable
                    if variable in captured or holders.setdefault(variable.name, identity) != identity:
                        prefix = re.sub(r"\W|^(?=\d)", "_", posixpath.basename(unit.path) or "main")
                        names[variable] = unused_name(f"{prefix}_{variable.name}", everything)
        return names

    def _statements(self, unit: _Unit, done: set[_Unit]) -> Iterator[Statement]:
        done.add(unit)
        for top in unit.scopes.module.body:
            if unit is self.main or not is_main_guard(top):
                for needed in unit.needs.get(top, ()):
                    if needed not in done:
                        yield from self._statements(needed, done)
                yield from replace(cst.Module([top]), unit.changes).body


def _imported(scopes: Scopes, variable: Variable) -> str:
    """The installed thing that a variable names, which modules can share; empty if it is not imported."""
    for outer in scopes.ancestors(variable.bindings[0]):
        if isinstance(outer, cst.ImportAlias):
            action = scopes.parent[outer]
            if isinstance(action, cst.ImportFrom):
                return f"{dotted(action.module)}.{dotted(outer.name)}"
            return dotted(outer.name) if outer.asname else variable.name
    return ""


def _posix(key: str) -> str:
    return posixpath.normpath(key.replace("\\", "/"))
