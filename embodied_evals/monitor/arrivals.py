"""The logs in a folder that are new or have changed, and that nothing is writing to."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from embodied_evals.fleet.sources import is_log, may_hold_logs

_ENDING = 4096


class Arrival(NamedTuple):
    name: str
    path: Path
    signature: str
    """It changes when the log does."""
    size: int
    modified: float
    quiet: float
    """Seconds since it was last written or moved."""


def arrivals(folder: Path, seen: Mapping[str, str], under: str = "") -> Iterator[Arrival]:
    """`seen` has the signature of each log by name. One that still has it costs a single `stat`."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return
    for entry in entries:
        name = (under + entry.name).encode(errors="backslashreplace").decode()
        with contextlib.suppress(OSError):
            if entry.is_file() and seen.get(name) == _signature((stat := entry.stat()).st_size, stat.st_mtime_ns):
                continue
            if is_log(path := Path(entry.path)):
                if (found := look(name, path)).signature != seen.get(name):
                    yield found
            elif may_hold_logs(path):
                yield from arrivals(path, seen, f"{name}/")


def is_gone(folder: Path, name: str) -> bool:
    """`name` is an arrival's, in which bytes that are no text are escaped."""
    raw = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda found: chr(int(found[1], 16)), name)
    return not any(os.path.lexists(folder / each) for each in (name, raw))


def look(name: str, path: Path) -> Arrival:
    stats = [each.stat() for each in path.rglob("*") if each.is_file()] if path.is_dir() else [path.stat()]
    size, modified = sum(each.st_size for each in stats), max((each.st_mtime_ns for each in stats), default=0)
    # A copy keeps its source's time of writing, and a file server's clock may be ahead of ours.
    quiet = abs(time.time() - max((each.st_ctime for each in stats), default=0))
    return Arrival(name, path, _signature(size, modified), size, modified / 1e9, quiet)


def ending(path: Path, size: int) -> str:
    """A hash of the bytes just before `size`. They stay the same in a file that only grows."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.sha256(os.pread(file.fileno(), min(size, _ENDING), max(0, size - _ENDING))).hexdigest()


def _signature(size: int, modified: int) -> str:
    return f"{size} {modified}"
