"""The last steps: take the data along, drop seeds that do not matter, and put the imports first."""

import dataclasses
import os
from collections.abc import Collection, Sequence
from pathlib import Path

import libcst as cst

from shapebisect.reduce.source.draft import Draft, is_seeding
from shapebisect.reduce.source.problem import SourceProblem
from shapebisect.render.syntax.tree import Change, Node, code, find, is_import

_MOST_BYTES, _MOST_FILES = 4 << 20, 200
_OTHER_SEEDS = (11, 12, 13, 14, 15)


def carry_data(problem: SourceProblem, cwd: Path) -> None:
    """Copy the small files that the program still names into `data/`, so that it runs anywhere."""
    best = problem.best
    moves = [one for one in best.module.body if code(one).strip() == f"os.chdir({str(cwd)!r})"]
    changes: dict[Node, Change] = dict.fromkeys(moves)
    files = dict(best.files)
    for literal in find(best.module, cst.SimpleString):
        name = literal.evaluated_value
        if not isinstance(name, str) or not name.strip("./") or best.scopes.statement(literal) in moves:
            continue
        if (moves or os.path.isabs(name)) and (found := _small_files(cwd / name)):
            home = "data" if Path(name).name == "data" else f"data/{Path(name).name}"
            inside = Path(os.path.normpath(name))
            home = inside.as_posix() if inside.parts[0] == "data" else home
            files.update({Path(home, relative).as_posix(): content for relative, content in found.items()})
            changes[literal] = cst.SimpleString(repr(home + "/" * name.endswith("/")))
    draft = best.edited(changes) if len(files) > len(best.files) else None
    if (
        draft
        and sum(map(len, files.values())) <= _MOST_BYTES
        and problem.prefer(dataclasses.replace(draft, files=tuple(files.items())))
    ):
        problem.tidy()


def drop_files(problem: SourceProblem) -> None:
    problem.drop_chunks(lambda case: case.files, _without_files)


def _without_files(draft: Draft, chunk: Sequence[tuple[str, bytes]]) -> Draft:
    return dataclasses.replace(draft, files=tuple(file for file in draft.files if file not in chunk))


def _small_files(path: Path) -> dict[str, bytes]:
    found: list[Path] = []
    try:
        for file in [path] if path.is_file() else path.rglob("*"):
            found += [file] * file.is_file()
            if len(found) > _MOST_FILES or sum(one.stat().st_size for one in found) > _MOST_BYTES:
                return {}
        return {file.relative_to(path).as_posix(): file.read_bytes() for file in sorted(found)}
    except (OSError, ValueError):
        return {}


def drop_seeds(problem: SourceProblem) -> None:
    """Only if it fails whatever the seed: one run without a seed could fail by luck."""
    best = problem.best
    seeds = [one for one in best.module.body if is_seeding(one)]
    numbers = [number for seed in seeds for number in find(seed, cst.Integer)]
    # A hang costs its whole timeout for each try.
    for other in _OTHER_SEEDS[: 1 if problem.same.failure.kind == "hang" else None] if seeds else ():
        draft = best.edited({number: cst.Integer(str(other)) for number in numbers})
        if draft is None or not problem.same.fails(draft, problem.trials.run(draft.program)):
            return
    problem.attempt(best.edited(dict.fromkeys(seeds)))


def restore_names(problem: SourceProblem, original: Collection[str]) -> None:
    """Take the number off a name that was given one to tell it from another, if that other is gone."""
    numbered = [
        v.name for v in problem.best.scopes.variables.values() if v.bindings and v.name not in original
    ]
    for name in numbered:
        variables, plain = problem.best.scopes.variables, name.rstrip("0123456789")
        for (owner, own), variable in variables.items():
            scopes = {problem.best.scopes.scope[mention] for mention in variable.mentions}
            if own == name and plain and not any((scope, plain) in variables for scope in {owner, *scopes}):
                problem.consider(problem.best.edited({old: cst.Name(plain) for old in variable.mentions}))
                break


def arrange(problem: SourceProblem) -> None:
    body = problem.best.module.body
    imports = {code(one): one for one in body if is_import(one)}
    order = sorted(
        imports, key=lambda row: ("__future__" not in row, "torch" in row, row.startswith("from"), row)
    )
    module = cst.Module([*(imports[row] for row in order), *(one for one in body if not is_import(one))])
    problem.prefer(problem.best.with_module(module))
