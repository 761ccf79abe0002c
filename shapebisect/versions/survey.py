"""Tries one repro on many versions, and keeps the rows."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from shapebisect.model.errors import UserError
from shapebisect.model.failure import Failure
from shapebisect.versions.bisection import Change, bisect
from shapebisect.versions.environments import Environments, cache_folder
from shapebisect.versions.rows import Row, Verdict, commonest_failure, try_on
from shapebisect.versions.subject import Subject
from shapebisect.versions.uv import InstallError, Uv

LATEST = "latest"


class NoAnswer(Exception):
    """The bisection cannot start. The message says why, in one line."""


def check_requests(releases: Sequence[str], extras: Sequence[str]) -> None:
    """Refuse a typing mistake before gigabytes are fetched, and anything that uv would take for a flag."""
    try:
        for text in releases:
            if text != LATEST:
                Version(text)
        for text in extras:
            Requirement(text)
    except InvalidVersion as error:
        raise UserError(f"{text!r} is no release of torch: give one such as 2.4.1, or {LATEST}") from error
    except InvalidRequirement as error:
        raise UserError(f"--with {text!r} is no requirement: give one such as 'transformers<5'") from error


class Survey:
    def __init__(
        self, subject: Subject, timeout: float, cpu: bool, extras: Sequence[str], tell: Callable[[str], None]
    ) -> None:
        self.rows: list[Row] = []
        self.change: Change | None = None
        self._subject, self._timeout, self._cpu, self._extras = subject, timeout, cpu, extras
        self._tell = tell
        self._failure = subject.failure
        self._by_release: dict[Version, Row] = {}

    @property
    def failure(self) -> Failure | None:
        return self._failure or commonest_failure(self.rows)

    def try_python(self, python: Path) -> None:
        self._add(try_on(python, self._subject.program, self._timeout))

    def try_torch(self, release: str) -> None:
        try:
            self._try_release(self._resolve(release))
        except InstallError as error:
            self._add(Row(release, "", None, str(error)))

    def bisect(self, good: str, bad: str) -> None:
        try:
            passing, failing = self._resolve(good), self._resolve(bad)
            rows = {version: self._try_release(version) for version in (failing, passing)}
            # A script's failure is settled here, so that it cannot drift as rows are added.
            self._failure = self._failure or commonest_failure(list(rows.values()))
            verdicts = {version: row.verdict(self._failure) for version, row in rows.items()}
            if set(verdicts.values()) != {Verdict.SAME, Verdict.PASSES}:
                said = "; ".join(f"{version}: {verdict.value}" for version, verdict in verdicts.items())
                raise NoAnswer(f"cannot bisect unless one end passes and the other fails ({said})")
            low, high = sorted(verdicts)
            releases = [low, *self._environments.between(low, high), high]
        except InstallError as error:
            raise NoAnswer(f"cannot list the releases of torch: {error}") from error
        self.change = bisect(
            releases, verdicts[low], lambda each: self._try_release(each).verdict(self._failure)
        )

    @functools.cached_property
    def _environments(self) -> Environments:
        uv = Uv(self._cpu)
        self._tell(
            f"Environments are kept in {cache_folder()}. "
            "To free the space, delete that folder and run `uv cache clean torch`."
        )
        return Environments(uv, self._extras, "numpy" in self._subject.program.source, self._tell)

    def _resolve(self, release: str) -> Version:
        return self._environments.latest() if release == LATEST else Version(release)

    def _try_release(self, version: Version) -> Row:
        if version not in self._by_release:
            try:
                row = try_on(self._environments.python_with(version), self._subject.program, self._timeout)
            except InstallError as error:
                row = Row(str(version), "", None, str(error))
            self._by_release[version] = row
            self._add(row)
        return self._by_release[version]

    def _add(self, row: Row) -> None:
        self.rows.append(row)
        self._tell(f"torch {row.torch}: {row.detail or 'passes'}")
