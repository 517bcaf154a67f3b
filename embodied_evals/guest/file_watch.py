"""The files that one piece of the user's code has read, named or written, and how each stood at the time."""

from __future__ import annotations

import contextlib
import filecmp
import os
import stat
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from embodied_evals.guest.mentions import Mentions
from embodied_evals.guest.onnx_files import external_files
from embodied_evals.guest.ownership import absolute, is_within
from embodied_evals.guest.path_uses import PathUses

_LIBRARY_SUFFIXES = {".so", ".dylib", ".pyd"}


class Sighting(NamedTuple):
    path: str
    stamp: str
    """It changes whenever the file does. It is empty for a file that is gone."""
    is_output: bool = False
    """Whether the code wrote the file without having read it."""
    digest: str = ""
    """Of the content. Whoever gets the sighting fills it in, so that a big file is hashed once for all workers."""


def stamp_of(path: str | Path) -> str:
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return ""
    if not stat.S_ISREG(status.st_mode):
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def texts_in(arguments: Any) -> Iterator[str]:
    """The text and paths in arguments, however nested."""
    if isinstance(arguments, (str, Path)):
        yield str(arguments)
    elif isinstance(arguments, (Mapping, list, tuple)):
        for part in arguments.values() if isinstance(arguments, Mapping) else arguments:
            yield from texts_in(part)


def files_named(text: str) -> list[Path]:
    """The file that an argument names, or all those in the folder that it names."""
    if not text.strip("./~"):
        return []
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        path = absolute(Path(text).expanduser())
        files = [path] if path.is_file() else sorted(file for file in path.rglob("*") if file.is_file())
        return [file for file in files if "__pycache__" not in file.parts]
    return []


class FileWatch:
    """`home` is the folder of the code, if it has one."""

    def __init__(self, home: Path | None = None) -> None:
        self.mentions = Mentions()
        self.refusal = ""
        """Why the code cannot be evaluated, once that shows: a path could mean two files, or a file holds state."""
        self.has_read_back = False
        """Whether it has read a file that it wrote in a trial."""
        self._home, self._workdir = home, Path.cwd()
        self._stamps: dict[Path, str] = {}
        self._opened: set[Path] = set()
        self._written: set[Path] = set()
        self._relative: set[Path] = set()
        self._trial = 0
        self._begun_in: dict[Path, int] = {}
        """For each file written in a trial, the number of the trial in which it was last begun afresh."""
        self._carried_over: set[Path] = set()
        self._news: list[Sighting] = []
        self._texts_followed = 0
        self._lock = threading.RLock()

    @property
    def native_library(self) -> str:
        """The name of a compiled library among the files, if there is one."""
        return next((path.name for path in list(self._stamps) if _LIBRARY_SUFFIXES & set(path.suffixes)), "")

    def name(self, arguments: Any) -> None:
        """Take in the files that arguments name."""
        for text in texts_in(arguments):
            for path in files_named(text):
                self._sight(path)
                if not text.startswith(("/", "~")):
                    self._relative.add(path)

    def read(self, path: str | Path) -> None:
        file = absolute(path)
        if not stamp_of(file):
            return
        if file in self._written and file not in self._opened:
            self._read_own_output(file)
            return
        self._opened.add(file)
        self._sight(file)
        if not Path(path).is_absolute() or file.suffix == ".py":
            self._relative.add(file)

    def ran(self, code: CodeType) -> None:
        self.read(code.co_filename)
        self.mentions.add_code(code)

    def next_trial(self) -> None:
        self._trial += 1

    def wrote(self, path: str | Path, flags: int = os.O_TRUNC) -> None:
        """`flags` are those of `os.open`."""
        file = absolute(path)
        if file in self._carried_over:
            self.refusal = self.refusal or (
                f"{file.name} is written in one trial, and read and written again in the next, so that trials depend "
                "on each other. Keep that state in the policy's object, or write the file afresh in reset(seed)."
            )
        is_temporary = flags & os.O_EXCL
        if self._trial and not is_temporary and (flags & os.O_TRUNC or file not in self._begun_in):
            self._begun_in[file] = self._trial
        if file not in self._written and file not in self._opened:
            with self._lock:
                self._stamps.pop(file, None)
                self._news.append(Sighting(str(file), "", is_output=True))
        self._written.add(file)

    def removed(self, path: str | Path) -> None:
        """What the code deletes was scratch, such as a file that a program made for it."""
        folder = absolute(path)
        for file in [file for file in list(self._stamps) if is_within(file, folder)]:
            self._opened.discard(file)
            self._written.discard(file)
            self.wrote(file)

    def news(self) -> list[Sighting]:
        """What was met, or has changed, since the last call."""
        with self._lock:
            self._follow_mentions()
            # Code counts as it was when it was loaded. Data may have been read again, unseen.
            for path in [path for path in self._stamps if path.suffix != ".py"]:
                self._sight(path)
            self._look_for_twins()
            news, self._news = self._news, []
        inputs = [each for each in news if not each.is_output and Path(each.path) in self._stamps]
        return inputs + [each._replace(stamp=stamp_of(each.path)) for each in news if each.is_output]

    def _read_own_output(self, file: Path) -> None:
        if file in self._begun_in:
            self.has_read_back = True
            if self._begun_in[file] < self._trial:
                self._carried_over.add(file)

    def _sight(self, path: Path) -> None:
        stamp = stamp_of(path)
        if self._stamps.get(path, "") == stamp:
            return
        with self._lock:
            self._stamps[path] = stamp
            self._news.append(Sighting(str(path), stamp))
        self.mentions.add_settings(path)
        for weights in external_files(path) if path.suffix == ".onnx" else ():
            self._sight(absolute(weights))

    def _follow_mentions(self) -> None:
        """Take in the files that the code mentions, and that nothing was seen to open."""
        mentions = self.mentions
        if len(mentions.texts) == self._texts_followed:
            return
        self._texts_followed = len(mentions.texts)
        folders = {path.parent for path in (*mentions.sources, *self._opened)} | {self._home or self._workdir}
        found, in_workdir = mentions.files(folders - {self._workdir}), mentions.files([self._workdir])
        if {*found, *in_workdir} <= self._opened | self._written:
            return
        uses = PathUses(sorted(mentions.sources))
        for path, text in in_workdir.items():
            twin = self._twin_of(path)
            if text and text in uses.bare and twin not in self._opened:
                self._relative.add(path)
            if not twin or path in self._relative:
                found[path] = text
        unseen = {path for path in found.keys() - self._written if not uses.is_output(path)}
        for path in sorted(unseen - self._opened):
            if found[path]:
                self._sight(path)
        # Of a folder of checkpoints, one is enough to show that the others are not in use.
        known = {(path.parent, path.suffix) for path in self._stamps}
        for path in sorted(unseen):
            if (path.parent, path.suffix) not in known:
                self._sight(path)

    def _look_for_twins(self) -> None:
        relative, self._relative = self._relative, set()
        for path in sorted(relative & self._stamps.keys()):
            twin = self._twin_of(path)
            if twin and twin not in self._opened and path.is_file() and not filecmp.cmp(path, twin, shallow=False):
                self.refusal = self.refusal or (
                    f"{path.relative_to(self._workdir)} could mean the file in the working folder, or a different one, "
                    f"{os.path.relpath(twin, self._workdir)}. Run from the folder that is meant, or use a full path, "
                    "such as one made from __file__."
                )

    def _twin_of(self, path: Path) -> Path | None:
        """The file that this one's relative name would mean from the code's folder, or from a project around that."""
        if self._home is None or not is_within(path, self._workdir):
            return None
        for folder in (self._home, *self._home.parents):
            if is_within(self._workdir, folder) and folder != self._home:
                break
            if is_within(path, folder) and not is_within(self._workdir, folder):
                break
            twin = folder / path.relative_to(self._workdir)
            if twin != path and twin.is_file():
                return twin
        return None
