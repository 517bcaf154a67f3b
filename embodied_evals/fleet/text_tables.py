"""Logs as text tables: CSV in its many spellings, UR's RTDE recordings and `rostopic echo -p`."""

from __future__ import annotations

import csv
import functools
import itertools
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from embodied_evals.errors import InputError, Place
from embodied_evals.fleet.columns import IDENTIFIER, NUMBER, add_table
from embodied_evals.fleet.log import Log
from embodied_evals.fleet.messages import Topic
from embodied_evals.spec.cells import SUMMARY, heading, plain

_HEADER_WITHIN = 60
_LONGEST_LINE = 2**20
_SEPARATORS = ("\t", ";", "|", ",", " ")


@dataclass(frozen=True)
class _Layout:
    separator: str
    names: list[str]
    skip: int
    """The lines before the first row of values."""


def read_csv(path: Path) -> Log:
    log, layout = Log(path, "CSV"), _layout(path)
    odd: list[Any] = []
    as_text = {str(index): pa.string() for index, name in enumerate(layout.names) if IDENTIFIER.fullmatch(name)}

    def keep(row: Any) -> str:
        odd.append(row)
        return "skip" if len(odd) < 10_000 else "error"

    try:
        table = arrow_csv.read_csv(
            path,
            arrow_csv.ReadOptions(skip_rows=layout.skip, column_names=list(map(str, range(len(layout.names))))),
            arrow_csv.ParseOptions(delimiter=layout.separator, invalid_row_handler=keep),
            arrow_csv.ConvertOptions(timestamp_parsers=["never"], column_types=as_text),
        )
    except pa.ArrowInvalid as error:
        raise log.error(f"not a readable table: {error!s:.200}") from None
    if any(pa.types.is_binary(kind) for kind in table.schema.types):
        raise log.error("this is not UTF-8 text. Save it as 'CSV UTF-8'.")
    _account_for(odd, layout, log)
    table = _without_remarks(table, layout.names)
    named = [(name, column) for name, column in zip(layout.names, table.columns, strict=True) if name]
    if twice := [name for name, count in Counter(heading(name) for name, _ in named).items() if count > 1]:
        raise log.error(f"two columns are named {twice[0]!r}. Rename one.")
    table = pa.table(dict(named))
    if table.column_names[0].lower() == "%time":
        _add_echo(log, table)
    else:
        add_table(log, table, decimal_comma=layout.separator != ",")
    return log


def _layout(path: Path) -> _Layout:
    """The separator is the one that gives rows of numbers. The header is the first full row of words above them."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = list(itertools.islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _HEADER_WITHIN))
    except UnicodeDecodeError:
        raise InputError("this is not UTF-8 text. Save it as 'CSV UTF-8'.", Place(str(path))) from None

    def numbers(row: list[str]) -> int:
        return sum(bool(NUMBER.fullmatch(cell.strip())) for cell in row)

    def is_values(row: list[str]) -> bool:
        return len(row) > 1 and 3 * numbers(row) >= sum(bool(cell.strip()) for cell in row) > 0

    try:
        tables = {each: [next(csv.reader([line], delimiter=each), []) for line in lines] for each in _SEPARATORS}
    except csv.Error as error:
        raise InputError(f"not a readable table: {error}.", Place(str(path))) from None
    separator = next((each for each, rows in tables.items() if any(map(is_values, rows))), None)
    if separator is None:
        raise InputError(f"there is no row of numbers in its first {_HEADER_WITHIN} lines.", Place(str(path)))
    rows = tables[separator]
    width = Counter(len(row) for row in rows if is_values(row)).most_common(1)[0][0]
    first = next(index for index, row in enumerate(rows) if len(row) == width and is_values(row))
    used = max(index for row in rows[first:] for index, cell in enumerate(row[:width]) if cell.strip()) + 1
    words = [row for row in rows[:first] if 2 * sum(bool(cell.strip()) for cell in row) > used or len(row) > width]
    headers = [row for row in words if used <= len(row) <= width + 1]
    if not headers and words and len(words[-1]) > 2:
        cause = f"the header has {len(words[-1])} cells, and the rows {width}. Quote cells that hold the separator."
        raise InputError(cause, Place(str(path), rows.index(words[-1]) + 1))
    names = [cell.strip().strip('"').lstrip("# ") for cell in headers[0]] if headers else list(map(str, range(width)))
    for units in headers[1:2]:
        names = [
            f"{name} ({unit.strip(' ()[]')})" if unit.strip() else name
            for name, unit in zip(names, units, strict=False)
        ]
    return _Layout(separator, (names + [""] * width)[:width], first)


def _account_for(odd: list[Any], layout: _Layout, log: Log) -> None:
    """A row of the wrong length is empty, a remark, the last one cut short, or else a fault."""
    with log.path.open("rb") as file:
        file.seek(max(0, log.path.stat().st_size - _LONGEST_LINE))
        end = file.read()
    for row in odd:
        cells = [cell for cell in row.text.split(layout.separator) if cell.strip(' \t\x1a"-=`')]
        if not any(NUMBER.fullmatch(cell.strip()) for cell in cells[:3]) or row.text.startswith("#"):
            log.notes += [f"The line {row.text[:40]!r} holds no values, and was left out."] * (
                bool(cells) and len(log.notes) < 5
            )
        elif row.actual_columns < row.expected_columns and end.rstrip().endswith(row.text.encode().rstrip()):
            log.cut_off = "its last row is cut off"
        else:
            sizes = f"{row.actual_columns} cells, and the others {row.expected_columns}"
            raise log.error(f"the row that starts {row.text[:40]!r} has {sizes}. Mend or remove it.")


def _without_remarks(table: pa.Table, names: list[str]) -> pa.Table:
    """Without empty rows, totals, and the header where it comes again."""
    is_empty = [
        compute.equal(compute.utf8_trim_whitespace(c), "") if c.type == pa.string() else c.is_null()
        for c in table.columns
        if c.null_count or c.type == pa.string()
    ]
    if len(is_empty) == table.num_columns:
        table = table.filter(compute.invert(functools.reduce(compute.and_, is_empty)))
    if table.column(0).type == pa.string():
        words = table.column(0).filter(compute.match_substring_regex(table.column(0), r"^\W*\pL")).unique().to_pylist()
        remarks = [word for word in words if heading(word) == heading(names[0]) or SUMMARY.fullmatch(plain(word))]
        table = table.filter(compute.invert(compute.is_in(table.column(0), pa.array(remarks, pa.string()))))
    return table


def _add_echo(log: Log, table: pa.Table) -> None:
    """`rostopic echo -p` spreads each array over numbered columns. They are gathered into messages again."""
    add_table(flat := Log(log.path, ""), table, decimal_comma=False)
    log.format, fields = "rostopic echo", dict[str, list[str]]()
    for name in table.column_names[1:]:
        fields.setdefault(re.sub(r"\d+$", "", name.lower().removeprefix("field.")) or "data", []).append(name)
    values: dict[str, list[Any]] = {}
    for field, names in fields.items():
        own = [flat.one(name, name).values.reshape(-1).tolist() for name in names]
        values[field] = list(zip(*own, strict=True)) if names[0][-1].isdigit() else own[0]
    if "header.stamp" in values:
        values["header.stamp"] = [
            dict(zip(("sec", "nsec"), divmod(int(t), 10**9), strict=True)) for t in values["header.stamp"]
        ]
    is_joints = "name" in values and "position" in values
    topic = Topic("field", "sensor_msgs/msg/JointState" if is_joints else "unknown type")
    topic.messages += (dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True))
    topic.times += map(int, flat.select(table.column_names[:1], "time")[0].values[:, 0])
    topic.add_to(log)
