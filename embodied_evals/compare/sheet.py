"""Tables of trials from elsewhere, read as people and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from embodied_evals.errors import InputError, Place, unknown
from embodied_evals.spec.cells import SUMMARY, TRUTHS, heading, plain

MAX_BYTES = 200_000_000
_HEADER_WITHIN = 50
_SEPARATORS = ",;\t|"


def read_columns(path: Path, names: Sequence[str], notes: list[str]) -> Iterator[tuple[Place, list[str]]]:
    """The cells of the named columns, row by row. The header is the first row that has them all."""
    text, wanted = _text(path), [heading(name) for name in names]
    if len(set(wanted)) < len(wanted):
        raise InputError(f"name different columns; got {', '.join(names)}.")
    seen: set[str] = set()
    try:
        for separator in _SEPARATORS:
            reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
            for row in itertools.islice(reader, _HEADER_WITHIN):
                header = list(map(heading, row))
                if set(wanted) <= set(header):
                    yield from _body(path, reader, header, wanted, notes)
                    return
                if len(row) > 1 and (set(wanted) & set(header) or not seen):
                    seen.update(cell.strip() for cell in row if cell.strip())
    except csv.Error as error:
        raise InputError(f"not a readable table: {error}. Check for an unclosed quote.", Place(str(path))) from None
    missing = next((name for name in names if heading(name) not in map(heading, seen)), names[0])
    raise InputError(f"no header row has all the columns: {unknown('column', missing, seen)}", Place(str(path)))


def outcome(cell: str, place: Place) -> float:
    """1 for a pass, 0 for a failure, partial credit between them, or NaN for unknown."""
    text = plain(cell).removeprefix("'")
    if text in TRUTHS:
        return TRUTHS[text]
    number = re.fullmatch(r"\+?((?:\d*[.,])?\d+(?:e[-+]?\d+)?) ?(%?)", text)
    if number and (value := float(number[1].replace(",", ".")) / (100 if number[2] else 1)) <= 1:
        return value
    advice = "Write 1 or 0, pass or fail, a share between 0 and 1, or nothing for unknown. Remove rows of totals."
    raise InputError(f"{cell.strip()!r} is no outcome. {advice}", place)


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"the file is larger than the limit of {MAX_BYTES // 10**6} MB.", Place(str(path)))
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("this is not UTF-8 text. Save the sheet as 'CSV UTF-8'.", Place(str(path))) from None
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}.", Place(str(path))) from None


def _body(
    path: Path, reader: Iterator[list[str]], header: list[str], wanted: list[str], notes: list[str]
) -> Iterator[tuple[Place, list[str]]]:
    for name in wanted:
        if header.count(name) > 1:
            raise InputError(f"two columns are named {name!r}. Rename one.", Place(str(path), reader.line_num))  # type: ignore[attr-defined]
    columns = [header.index(name) for name in wanted]
    for row in reader:
        place = Place(str(path), reader.line_num)  # type: ignore[attr-defined]
        cells = [row[column] if column < len(row) else "" for column in columns]
        if any(cell.strip() for cell in row[len(header) :]):
            raise InputError(
                f"the row has {len(row)} cells, and the header {len(header)}. Quote cells that hold the separator.",
                place,
            )
        if not any(cell.strip(" -:=`") for cell in row) or list(map(heading, cells)) == wanted:
            continue
        first = next(plain(cell) for cell in row if cell.strip())
        is_remark = len(row) == 1 and (first.startswith("#") or 0 not in columns)
        if is_remark or SUMMARY.fullmatch(first):
            notes.append(f"Line {place.line} ({first[:30]!r}) is no trial, and was left out.")
        else:
            yield place, cells
