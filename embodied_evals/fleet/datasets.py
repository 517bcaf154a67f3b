"""Logs as data sets: Parquet, JSON Lines, LeRobot and HDF5."""

from __future__ import annotations

import fnmatch
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
from pyarrow import parquet

from embodied_evals.errors import InputError, Place
from embodied_evals.fleet.columns import add_table, from_text
from embodied_evals.fleet.log import Channel, Log, Stream, natural_order
from embodied_evals.fleet.messages import BATCH, Topic
from embodied_evals.recording.hdf5 import MAX_DATASET_BYTES

_DEMO = re.compile(r"(data/)?(demo|episode|traj|trajectory)_?\d+")
_LABEL = re.compile(r"succe|outcome|stop|take.?over|intervention|lost", re.I)
_WIDEST = 256


def read_parquet(path: Path) -> Log:
    add_table(log := Log(path, "Parquet"), _without_pictures(path))
    return log


def read_json_lines(path: Path) -> Log:
    log, topic = Log(path, "JSON Lines"), Topic("", "table")
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                if not isinstance(row := json.loads(line), dict):
                    raise ValueError("it is no object")
            except ValueError as error:
                if line.endswith("\n") or number == 1:
                    raise InputError(f"each line must be one JSON object: {error}.", Place(str(path), number)) from None
                log.cut_off = "its last line is cut off"
                break
            topic.messages.append(row)
            topic.times.append(number)
            if len(topic.times) == BATCH:
                topic.flush()
    topic.add_as_table(log)
    texts = [each for each in log.channels.values() if each.is_text]
    log.channels |= {each.name: from_text(each.name, each.stream, pa.array(each.values, pa.string())) for each in texts}
    return log


def read_lerobot(path: Path) -> Iterator[Log]:
    """Versions 2 and 3. The files that are there count, whatever the metadata calls them."""
    info = json.loads((path / "meta" / "info.json").read_bytes())
    files, labels = _data_files(path), {}
    if not files:
        raise InputError("it has meta/info.json, but no Parquet file in data/.", Place(str(path)))
    for key, feature in info.get("features", {}).items():
        names = feature.get("names") or []
        labels[key] = list(map(str, next(iter(names.values())) if isinstance(names, dict) else names))
    tasks: dict[Any, str] = {}
    if (file := path / "meta" / "tasks.parquet").exists():
        for row in parquet.read_table(file).to_pylist():
            tasks[row["task_index"]] = str(next(value for key, value in row.items() if key != "task_index"))
    elif (file := path / "meta" / "tasks.jsonl").exists():
        tasks = {row["task_index"]: row["task"] for row in map(json.loads, file.read_bytes().splitlines())}
    frames, damaged, log = 0, [], None
    for file in files:
        try:
            table = _without_pictures(file)
        except (pa.ArrowException, OSError) as error:
            damaged.append(f"{file.relative_to(path).as_posix()} is cut off or damaged ({error!s:.100})")
            continue
        # The last that can be read is held back, to carry the notes on the whole.
        if log:
            yield log
        log = Log(path, f"LeRobot {info.get('codebase_version', '')}".strip())
        indices = table["task_index"].to_pylist() if "task_index" in table.column_names else [0] * table.num_rows
        if "task" not in table.column_names and ("task_index" in table.column_names or len(tasks) == 1):
            table = table.append_column("task", pa.array([tasks.get(index, "") for index in indices]))
        add_table(log, table, labels)
        log.facts["rate"], frames = info.get("fps"), frames + table.num_rows
    if log is None:
        raise InputError(f"{damaged[0]}, and no other file can be read.", Place(str(path)))
    log.notes += [f"Imported in part: {each}, so its episodes are missing." for each in damaged]
    if frames != info.get("total_frames", frames):
        log.notes.append(f"It has {frames:,} frames, and its metadata says {info['total_frames']:,}.")
    yield log


def damaged_files(path: Path) -> Iterator[Path]:
    """Those of a LeRobot data set that `read_lerobot` passes over."""
    for file in _data_files(path):
        try:
            _without_pictures(file)
        except (pa.ArrowException, OSError):
            yield file


def _data_files(path: Path) -> list[Path]:
    return sorted((path / "data").rglob("*.parquet"), key=natural_order)


def _without_pictures(path: Path) -> pa.Table:
    with parquet.ParquetFile(path) as file:
        kept = [each.name for each in file.schema_arrow if "binary" not in str(each.type)]
        return file.read(columns=kept)


def read_hdf5(path: Path, group: str | None) -> Iterator[Log]:
    """One log for each group that is an episode, or else for the whole file. Links to other files are not followed."""
    with h5py.File(path, "r", locking=False) as file:
        if "format_version" in file.attrs and "meta" in file:
            raise InputError("this is an episode already. Use `replay` or `view` on it.", Place(str(path)))
        names: list[str] = []
        file.visit(names.append)
        groups = [
            name
            for name in sorted(names, key=natural_order)
            if (_DEMO.fullmatch(name) if group is None else _is_match(name, group))
            and isinstance(file[name], h5py.Group)
        ]
        if group and not groups:
            raise InputError(f"no group matches {group!r}. It has {', '.join(names[:12])}.", Place(str(path)))
        for name in groups or [""]:
            log, own = Log(path, "HDF5", part=name), file[name or "/"]
            for holder in (file, own.parent, own):
                log.facts.update(_attributes(holder))
            _add_datasets(log, own)
            yield log


def _is_match(name: str, pattern: str) -> bool:
    return name.count("/") == pattern.strip("/").count("/") and fnmatch.fnmatchcase(name, pattern.strip("/"))


def _attributes(holder: Any) -> dict[str, Any]:
    values = {key: holder.attrs[key] for key in holder.attrs}
    return {
        k: v.decode() if isinstance(v, bytes) else v
        for k, v in values.items()
        if isinstance(v, str | bytes | np.generic)
    }


def _add_datasets(log: Log, group: Any) -> None:
    """Time is the axis whose length most datasets share, so arrays of shape (channel, time) are read too."""
    found, lone = dict[str, Any](), dict[str, Any]()

    def consider(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or item.external or item.is_virtual or item.nbytes > MAX_DATASET_BYTES:
            return
        is_text, is_numbers = h5py.check_string_dtype(item.dtype), item.dtype.kind in "fiub"
        if item.size == 1 and (is_text or is_numbers) and _LABEL.search(name):
            lone[name] = np.ravel((item.asstr(errors="replace") if is_text else item)[()]).tolist()[0]
        elif is_numbers and item.size and item.ndim in (1, 2):
            found[name] = item

    group.visititems(consider)
    lengths = Counter(length for item in found.values() for length in set(item.shape))
    count = max(lengths, key=lambda length: (lengths[length] * length, length), default=0)
    stream, channels = Stream("", "table", count), []
    for name, item in found.items():
        if count in item.shape and item.size // count <= _WIDEST:
            values = item[()].reshape(count, -1) if item.shape[0] == count else item[()].T
            is_huge = values.dtype.kind in "iu" and values.max() > 2**53
            channels.append(Channel(name, stream, values.astype(np.int64 if is_huge else float)))
    # A label that is given once holds for every row.
    for name, value in lone.items():
        values = np.full(count, value, object) if isinstance(value, str) else np.full((count, 1), float(value))
        channels.append(Channel(name, stream, values))
    log.add(stream, channels)
    if others := [name for name, item in found.items() if count not in item.shape]:
        log.notes.append(f"Left out, for having other rows than the rest: {', '.join(others[:8])}.")
