"""The last steps: take the data along, drop seeds that do not matter, and put the imports first."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path

import libcst as cst

from shapebisect.reduce.source.data import with_data
from shapebisect.reduce.source.draft import Draft, is_seeding
from shapebisect.reduce.source.problem import SourceProblem
from shapebisect.syntax.tree import code, find, is_import

_OTHER_SEEDS = (11, 12, 13, 14, 15)


def carry_data(problem: SourceProblem, cwd: Path) -> None:
    """Take along the small files that the program still reads in the user's folders."""
    best = problem.best
    moves = [one for one in best.module.body if code(one).strip() == f"os.chdir({str(cwd)!r})"]
    elsewhere = best.edited(dict.fromkeys(moves))
    if elsewhere and problem.prefer(with_data(elsewhere, [cwd] if moves else [])):
        problem.tidy()


def drop_files(problem: SourceProblem) -> None:
    problem.drop_chunks(lambda case: case.files, _without_files)


def _without_files(draft: Draft, chunk: Sequence[tuple[str, bytes]]) -> Draft:
    return dataclasses.replace(draft, files=tuple(file for file in draft.files if file not in chunk))


def drop_seeds(problem: SourceProblem) -> None:
    """Only if it fails whatever the seed: one run without a seed could fail by luck."""
    best = problem.best
    seeds = [one for one in best.module.body if is_seeding(one)]
    if not seeds:
        return
    numbers = [number for seed in seeds for number in find(seed, cst.Integer)]
    # A hang costs its whole timeout for each try.
    others = _OTHER_SEEDS[:1] if problem.same.kind.longest_wait else _OTHER_SEEDS
    for other in others:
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
