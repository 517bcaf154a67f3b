"""`compare_table`: the same verdict for trials kept elsewhere, such as hardware runs in a spreadsheet."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from embodied_evals.compare.comparison import Comparison
from embodied_evals.compare.decision import MARGIN, Outcomes, check_margin, contrast, decide
from embodied_evals.compare.gate import Gate
from embodied_evals.compare.sheet import outcome, read_columns
from embodied_evals.compare.unpaired import compare_unpaired
from embodied_evals.errors import InputError, Place, unknown
from embodied_evals.spec.cells import plain
from embodied_evals.words import count

_Side = dict[object, list[float]]
"""One policy's outcomes, by case."""


def compare_table(
    table: str | Path,
    columns: Sequence[str],
    *,
    long: Sequence[str] | None = None,
    case: str | None = None,
    unpaired: bool = False,
    margin: float = MARGIN,
    sequential: bool = False,
) -> Comparison:
    """`columns` names the baseline's and the candidate's column, and each row is a pair.

    With `long`, the names of a policy column and an outcome column, each row is one trial and `columns` are two values
    of the policy column. `case` names a column whose equal values are repeats of one case; it pairs a long table.
    """
    check_margin(margin)
    if len(columns) != 2 or plain(columns[0]) == plain(columns[1]):
        raise InputError("name two different policies: the baseline, then the candidate.")
    path, notes = Path(table), list[str]()
    unpaired |= bool(long) and not case
    sides = _long(path, columns, long, case, notes) if long else _wide(path, columns, case, unpaired, notes)
    for name, side in zip(columns, sides, strict=True):
        if all(math.isnan(value) for values in side.values() for value in values):
            raise InputError(f"there is no outcome for {name!r}.", Place(str(path)))
    if unpaired and not sequential:
        row, decision = compare_unpaired([side.values() for side in sides], margin)
    else:
        if unpaired:
            # Independent trials may be paired in any order that ignores their outcomes.
            sides = [{turn: [float(np.mean(values))] for turn, values in enumerate(side.values())} for side in sides]
        outcomes = _paired(sides, columns, path, notes)
        row = contrast("all", "pass", outcomes)
        decision = decide([(row, outcomes)], margin, sequential)
    if any(value % 1 > 0 for side in sides for values in side.values() for value in values):
        row.measure = "progress"
    missing = sum(math.isnan(value) for values in sides[1].values() for value in values)
    questions = [f"{columns[1]} has no outcome in {count(missing, 'trial')}. Fill them in, or remove the rows."] * bool(
        missing
    )
    notes += [f"{row.unknown} outcomes are unknown. They count against every claim."] * bool(row.unknown)
    notes += ["The trials are not paired."] * unpaired
    return Comparison(
        columns[0], columns[1], decision, Gate.of(decision, [], questions), margin, sequential, [row], notes=notes
    )


def _wide(path: Path, columns: Sequence[str], case: str | None, unpaired: bool, notes: list[str]) -> list[_Side]:
    sides: list[_Side] = [{}, {}]
    empty = 0
    for place, cells in read_columns(path, [*columns, *filter(None, [case])], notes):
        if not (cells[0].strip() or cells[1].strip()):
            empty += 1
            continue
        for side, cell in zip(sides, cells, strict=False):
            # Unpaired columns may differ in length.
            if cell.strip() or not unpaired:
                side.setdefault(_case(cells[2], place) if case else place.line, []).append(outcome(cell, place))
    notes += [f"Left out: {count(empty, 'row')} with no outcome for either policy."] * bool(empty)
    return sides


def _long(path: Path, policies: Sequence[str], long: Sequence[str], case: str | None, notes: list[str]) -> list[_Side]:
    found: dict[str, _Side] = {}
    for place, (policy, cell, *rest) in read_columns(path, [*long, *filter(None, [case])], notes):
        if not policy.strip():
            raise InputError(f"the column {long[0]!r} is empty here. Name the policy in every row.", place)
        side = found.setdefault(plain(policy), {})
        if plain(policy) in map(plain, policies):
            side.setdefault(_case(rest[0], place) if case else place.line, []).append(outcome(cell, place))
    for policy in policies:
        if plain(policy) not in found:
            raise InputError(unknown("policy", policy, found), Place(str(path)))
    sides = [found.pop(plain(policy)) for policy in policies]
    notes += [f"Rows of other policies were left out: {', '.join(list(found)[:10])}."] * bool(found)
    return sides


def _case(cell: str, place: Place) -> str:
    if not plain(cell):
        raise InputError("the case column is empty here. Name the case in every row.", place)
    return plain(cell)


def _paired(sides: list[_Side], names: Sequence[str], path: Path, notes: list[str]) -> Outcomes:
    old, new = sides
    rows = [
        (a, b, number) for number, case in enumerate(old) for a, b in zip(old[case], new.get(case, ()), strict=False)
    ]
    if not rows:
        raise InputError("the two policies have no case in common. Use --unpaired.", Place(str(path)))
    for name, side in zip(names, sides, strict=True):
        if extra := sum(map(len, side.values())) - len(rows):
            notes.append(f"Left out: {count(extra, 'trial')} of {name} with no partner.")
    baseline, candidate, cluster = np.array(rows).T
    return Outcomes(baseline, candidate, cluster.astype(int))
