"""The files of a policy or a task, each with the one content that it has had throughout an experiment."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from embodied_evals.guest.file_watch import Sighting, stamp_of
from embodied_evals.guest.ownership import absolute, expanded
from embodied_evals.spec.fields import digest
from embodied_evals.spec.redaction import Redactor, without_secrets

_WORTH_REMEMBERING = 2**20
"""Bytes. A smaller file is hashed each time, since a quick edit may leave its times as they were."""
_MOST_OUTPUTS = 1000


class CodeDigest(NamedTuple):
    """A piece of the user's code, as it was when it was read."""

    digest: str = ""
    files: tuple[Sighting, ...] = ()


def digest_code(sightings: Iterable[Sighting], arguments: Any, folder: Path) -> CodeDigest:
    """As `Ledger.digest`."""
    files = tuple(each._replace(digest=digest_of(each)) for each in sightings if not each.is_output)
    ledger = Ledger(folder)
    ledger.add(files)
    return CodeDigest(ledger.digest(arguments, folder), files)


def digest_of(sighting: Sighting) -> str:
    """Of the file's content when it was sighted. It is empty if the file has changed since, or is gone."""
    if sighting.digest or not sighting.stamp:
        return sighting.digest
    size = int(sighting.stamp.split()[0])
    return (_remembered if size >= _WORTH_REMEMBERING else _hashed)(sighting.path, sighting.stamp)


def as_it_stands(path: Path) -> Sighting:
    return Sighting(str(path), stamp_of(path))


def _hashed(path: str, stamp: str) -> str:
    try:
        with Path(path).open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except PermissionError:
        content = "unreadable"
    except OSError:
        return ""
    return content if stamp_of(path) == stamp else ""


_remembered = functools.lru_cache(maxsize=4096)(_hashed)


def portable_name(path: Path, base: Path) -> str:
    """Relative to `base` if the two lie in one project. It never shows a home folder."""
    shared = Path(os.path.commonpath([path, base]))
    hidden = Redactor(folder=Path("/")).path(str(path))
    home = Path(str(path).removesuffix(hidden[1:])) if hidden.startswith("~") else None
    passes_home = home is not None and home.is_relative_to(shared) and home != base
    is_near = len(shared.parts) > 1 and not passes_home
    return os.path.relpath(path, base) if is_near else hidden


class Ledger:
    """Files by their portable names, which are relative to `base`."""

    def __init__(self, base: Path, digests: Mapping[str, str] | None = None, outputs: Iterable[str] = ()) -> None:
        self.digests = dict(digests or {})
        self.outputs = set(outputs)
        """The files that the code writes, which are no part of it."""
        self.changed: set[str] = set()
        """The files that have had two contents."""
        self._base = absolute(base)
        self._paths: dict[str, Path] = {}

    def add(self, sightings: Iterable[Sighting]) -> None:
        for sighting in sightings:
            name = portable_name(Path(sighting.path), self._base)
            self._paths[name] = Path(sighting.path)
            if sighting.is_output:
                self._add_output(name, exists=bool(sighting.stamp))
            elif name not in self.outputs:
                content = digest_of(sighting)
                if not content or self.digests.setdefault(name, content) != content:
                    self.changed.add(name)

    def check_the_rest(self, may_be_elsewhere: bool = False) -> None:
        """Hash again the files that have not been sighted. Those that `may_be_elsewhere` need not be here."""
        unseen = [as_it_stands(self.path_of(name)) for name in self.digests.keys() - self._paths.keys()]
        self.add(each for each in unseen if each.stamp or not may_be_elsewhere)

    def path_of(self, name: str) -> Path:
        return self._paths.get(name) or absolute(self._base / expanded(name))

    def digest(self, arguments: Any, folder: Path) -> str:
        """Of the files, and of JSON arguments that may name them, wherever they lie. `folder` is the code's."""
        files = {self.path_of(name): content for name, content in self.digests.items()}
        unnamed, paths = dict(files), Redactor(folder=folder)

        def by_content(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: by_content(part) for key, part in value.items()}
            if isinstance(value, list):
                return [by_content(part) for part in value]
            if not isinstance(value, str) or not value.strip("./~") or "\0" in value:
                return value
            named = absolute(expanded(value))
            inside = {path: unnamed.pop(path, files[path]) for path in files if path.is_relative_to(named)}
            return sorted((str(path.relative_to(named)), each) for path, each in inside.items()) or paths.path(value)

        described = by_content(without_secrets(arguments))
        rest = {(_name_within(path, folder), content) for path, content in unnamed.items()}
        return digest([described, sorted(rest)])

    def _add_output(self, name: str, exists: bool) -> None:
        was_known = self.digests.pop(name, None) is not None
        self.changed.discard(name)
        if was_known or (exists and len(self.outputs) < _MOST_OUTPUTS):
            self.outputs.add(name)


def _name_within(path: Path, folder: Path) -> str:
    """The way from a project to a file outside it depends on where the project lies."""
    return str(path.relative_to(folder)) if path.is_relative_to(folder) else path.name
