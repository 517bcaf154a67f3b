"""Decoded messages of any kind (ROS, protobuf, JSON) turned into channels, a batch at a time."""

from __future__ import annotations

import dataclasses
import operator
import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from embodied_evals.fleet.log import Channel, Log, Stream

BATCH = 128
"""Few enough messages to stay in the cache, and to be gone before the garbage collector looks at them."""
MOST_STREAMS = 2000
_WIDEST, _DEEPEST, _MOST_FIELDS = 2048, 8, 1000
_NAME_LISTS = ("name", "names", "joint_names")
_KEYS = ("child_frame_id", "name")
_AXES = (("x", "y", "z"), ("x", "y", "z", "w"))
_TIMES = ({"sec", "nanosec"}, {"sec", "nsec"}, {"secs", "nsecs"}, {"seconds", "nanos"})
_STAMPS = ("header.stamp", "stamp", "timestamp")
_NUMBERS = (int, float, np.number, np.bool_)

Column = tuple[np.ndarray | list[str], Sequence[str] | None]
"""Values and their labels."""


class TooMuch(Exception):
    """A log is past a limit."""


class Topic:
    """Collects one topic. Messages that name different joints, and the named items of a list, are streams apart."""

    def __init__(self, name: str, kind: str) -> None:
        self.name, self.kind = name, kind
        self.messages: list[Any] = []
        self.times: list[int] = []
        self._piles: dict[tuple[str, frozenset[str]], _Pile] = {}

    def flush(self) -> None:
        if self.messages:
            self._take(self.name, self.messages, np.array(self.times, dtype=np.int64))
        self.messages.clear()
        self.times.clear()

    def add_to(self, log: Log) -> None:
        for stream, channels in self._finished(has_stamps=True):
            log.add(stream, channels)

    def add_as_table(self, log: Log) -> None:
        """The messages are the rows of one table, whichever joints they name, and their times are their numbers."""
        parts = [(np.asarray(stream.logged), channels) for stream, channels in self._finished(has_stamps=False)]
        numbers = np.unique(np.concatenate([np.zeros(0, np.int64), *(own for own, _ in parts)]))
        log.add(table := Stream("", self.kind, len(numbers)))
        for own, channels in parts:
            rows = np.searchsorted(numbers, own)
            for each in channels:
                shape = each.values.shape[1:], each.labels
                same = log.channels.get(plain := re.sub(r"#\d+$", "", each.name))
                if same and (same.values.shape[1:], same.labels) == shape:
                    same.values[rows] = each.values
                    continue
                values = each.values
                if len(rows) < table.count:
                    empty, kind = ("", object) if each.is_text else (np.nan, float)
                    values = np.full((table.count, *shape[0]), empty, dtype=kind)
                    values[rows] = each.values
                name = each.name if same else plain
                log.channels[name] = Channel(name, table, values, each.labels)

    def _finished(self, has_stamps: bool) -> Iterator[tuple[Stream, list[Channel]]]:
        self.flush()
        seen: dict[str, int] = {}
        for (name, _), pile in self._piles.items():
            seen[name] = seen.get(name, 0) + 1
            yield pile.finish(name, self.kind, f"#{seen[name]}" * (seen[name] > 1), has_stamps)

    def _take(self, name: str, batch: list[Any], times: np.ndarray) -> None:
        # JSON messages need not all have the same fields.
        fields, some = (_NAME_LISTS, batch) if isinstance(batch[0], dict) else (_fields(batch[0]), batch[:1])
        key = next((key for key in _NAME_LISTS if key in fields and any(map(_is_names, _get(some, key)))), None)
        if key is None:
            self._pile(name, batch, times, ())
            return
        orders, groups = _get(batch, key), dict[tuple[str, ...], list[int]]()
        if orders.count(orders[0]) == len(orders):
            self._pile(name, batch, times, tuple(orders[0]))
            return
        for index, order in enumerate(orders):
            groups.setdefault(tuple(order) if _is_names(order) else (), []).append(index)
        for order, rows in groups.items():
            self._pile(name, [batch[row] for row in rows], times[rows], order)

    def _pile(self, name: str, batch: list[Any], times: np.ndarray, names: tuple[str, ...]) -> None:
        columns, lists = dict[str, Column](), dict[str, list[Any]]()
        _flatten(batch, "", columns, lists, 0)
        for field, lists_of_items in lists.items():
            items = [
                (item, time) for own, time in zip(lists_of_items, times.tolist(), strict=True) for item in own or ()
            ]
            key = next((key for key in _KEYS if key in _fields(items[0][0])), None)
            groups: dict[str, list[tuple[Any, int]]] = {}
            for label, item in zip(_get([item for item, _ in items], key), items, strict=True) if key else ():
                groups.setdefault(str(label).lstrip("/"), []).append(item)
            inside = name if field in ("transforms", "joints") else f"{name}.{field}"
            for label, own in groups.items():
                self._pile(f"{inside}/{label}", [item for item, _ in own], np.array([time for _, time in own]), ())
        place = name, frozenset(names)
        if place not in self._piles and len(self._piles) >= MOST_STREAMS:
            raise TooMuch(f"{self.name} has more than the limit of {MOST_STREAMS} frames or sets of joints")
        self._piles.setdefault(place, _Pile(names)).add(times, columns, names)


class _Pile:
    """Growing columns. An `array` grows in place, so that a long log is not held twice."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names, self._times = names, array("q")
        self._columns: dict[str, tuple[Any, int, Sequence[str] | None]] = {}

    def add(self, times: np.ndarray, columns: dict[str, Column], names: tuple[str, ...]) -> None:
        for field, (values, labels) in columns.items():
            if not isinstance(values, list) and isinstance(self._columns.get(field, [None])[0], list):
                values = list(map(str, values[:, 0].tolist()))
            if isinstance(values, list):
                store, width, _ = self._columns.setdefault(field, ([], 0, None))
                if not width:
                    store += [""] * (len(self._times) - len(store)) + values
                continue
            if names and labels is None and values.shape[1] == len(names):
                values = values if names == self._names else values[:, list(map(names.index, self._names))]
                labels = self._names
            store, width, _ = self._columns.setdefault(field, (array(values.dtype.char), values.shape[1], labels))
            if width == values.shape[1] and store.typecode == values.dtype.char:
                _pad(store, len(self._times) * width)
                store.frombytes(values.tobytes())
        self._times.frombytes(times.tobytes())

    def finish(self, name: str, kind: str, suffix: str, has_stamps: bool) -> tuple[Stream, list[Channel]]:
        times = np.frombuffer(self._times, np.int64)
        order = np.argsort(times, kind="stable") if (times[1:] < times[:-1]).any() else slice(None)
        arrays = {}
        for field, (store, width, _) in self._columns.items():
            if width:
                _pad(store, len(times) * width)
                arrays[field] = np.frombuffer(store, store.typecode).reshape(-1, width)[order]
            else:
                arrays[field] = np.array(store + [""] * (len(times) - len(store)), dtype=object)[order]
        stamp = next((key for key in _STAMPS if has_stamps and key in arrays and arrays[key].dtype.kind == "i"), None)
        logged, stamped = times[order], arrays.pop(stamp)[:, 0] if stamp else None
        stream = Stream(name + suffix, kind, len(times), logged, stamped)
        return stream, [
            Channel(f"{name}.{field}{suffix}" if name else field + suffix, stream, values, self._columns[field][2])
            for field, values in arrays.items()
        ]


def _pad(store: array[Any], length: int) -> None:
    store.extend([np.nan if store.typecode == "d" else 0] * (length - len(store)))


def _flatten(batch: list[Any], start: str, columns: dict[str, Column], lists: dict[str, list[Any]], depth: int) -> None:
    fields = list(dict.fromkeys(chain.from_iterable(batch))) if isinstance(batch[0], dict) else _fields(batch[0])
    if depth > _DEEPEST or len(fields) + len(columns) > _MOST_FIELDS:
        raise TooMuch(f"a message has more than the limit of {_MOST_FIELDS} fields or {_DEEPEST} levels")
    for field in fields:
        if field.endswith("covariance") or field in ("seq", "layout"):
            continue
        values, name = _get(batch, field), start + field
        first = next((value for value in values if value is not None and not _is_empty(value)), None)
        if isinstance(first, _NUMBERS):
            columns[name] = _numbers(values)[:, None], None
        elif isinstance(first, str):
            columns[name] = ["" if value is None else str(value) for value in values], None
        elif inner := _fields(first):
            _flatten_inner(
                [value or {} for value in values] if isinstance(first, dict) else values,
                inner,
                name,
                columns,
                lists,
                depth,
            )
        elif first is None or isinstance(first, bytes) or len(first) > _WIDEST:
            continue
        elif isinstance(first[0], _NUMBERS):
            columns[name] = _rows(values), _labels(batch[0], len(first)) if "layout" in fields else None
        elif _fields(first[0]):
            lists[name] = values


def _flatten_inner(
    values: list[Any], fields: Sequence[str], name: str, columns: dict[str, Column], lists: dict[str, Any], depth: int
) -> None:
    if set(fields) in _TIMES:
        seconds, rest = (_numbers(_get(values, key)) for key in sorted(fields, key=lambda key: key[0] != "s"))
        whole = np.nan_to_num(seconds).astype(np.int64) * 10**9 + np.nan_to_num(rest).astype(np.int64)
        columns[name] = whole[:, None], None
    elif (axes := next((axes for axes in _AXES if set(axes) == set(fields)), None)) is not None:
        columns[name] = np.stack([_numbers(_get(values, axis)) for axis in axes], axis=1), axes
    else:
        _flatten(values, f"{name}.", columns, lists, depth + 1)


def _fields(message: Any) -> list[str]:
    if isinstance(message, dict):
        return list(message)
    if dataclasses.is_dataclass(message):
        return [field.name for field in dataclasses.fields(message) if field.name != "__msgtype__"]
    return [field.name for field in message.DESCRIPTOR.fields] if hasattr(message, "DESCRIPTOR") else []


def _get(batch: list[Any], field: str) -> list[Any]:
    if isinstance(batch[0], dict):
        return [each.get(field) if isinstance(each, dict) else None for each in batch]
    return list(map(operator.attrgetter(field), batch))


def _is_empty(value: Any) -> bool:
    return hasattr(value, "__len__") and not len(value)


def _is_names(value: Any) -> bool:
    return (
        not isinstance(value, str | dict) and hasattr(value, "__len__") and len(value) > 0 and isinstance(value[0], str)
    )


def _numbers(values: list[Any]) -> np.ndarray:
    try:
        return np.array(values, dtype=float)
    except (TypeError, ValueError):
        return np.array([value if isinstance(value, _NUMBERS) else np.nan for value in values], dtype=float)


def _rows(values: list[Any]) -> np.ndarray:
    """Arrays as rows. One that is not as long as most are is missing."""
    lengths = [0 if value is None else len(value) for value in values]
    if lengths.count(lengths[0]) == len(lengths):
        is_array = isinstance(values[0], np.ndarray)
        return np.concatenate(values, dtype=float).reshape(len(values), -1) if is_array else np.array(values, float)
    width = int(np.bincount(lengths)[1:].argmax()) + 1
    return np.array([row if n == width else [np.nan] * width for row, n in zip(values, lengths, strict=True)], float)


def _labels(message: Any, width: int) -> Sequence[str] | None:
    """A multi-array's label may name its entries."""
    dimensions = _get(_get([message], "layout"), "dim")[0]
    labels = _get(list(dimensions), "label")[0].split(",") if dimensions else []
    return labels if len(labels) == width > 1 else None
