"""`compare_table`: the same verdict for trials kept elsewhere, such as hardware runs in a spreadsheet."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from embodied_evals.compare.baselines import NOTHING_TO_MATCH
from embodied_evals.compare.comparison import Comparison
from embodied_evals.compare.decision import MARGIN, WHOLE, Criteria, Hypothesis, Outcomes
from embodied_evals.compare.gate import Gate
from embodied_evals.compare.judgement import Judgement, judge
from embodied_evals.compare.sheet import outcome, read_columns
from embodied_evals.compare.unpaired import Sample, Samples, judge_unpaired
from embodied_evals.errors import InputError, Place, unknown
from embodied_evals.spec.cells import plain
from embodied_evals.words import count


@dataclass
class _Side:
    """One policy's outcomes, by case. Without a case column, each row is a case."""

    name: str
    cases: dict[object, list[float]] = field(default_factory=dict)

    @property
    def values(self) -> np.ndarray:
        return np.array([value for repeats in self.cases.values() for value in repeats])

    def add(self, cell: str, case_cells: Sequence[str], place: Place) -> None:
        if case_cells and not plain(case_cells[0]):
            raise InputError("the case column is empty here. Name the case in every row.", place)
        case = plain(case_cells[0]) if case_cells else place.line
        self.cases.setdefault(case, []).append(outcome(cell, place))

    def beyond(self, other: _Side) -> list[float]:
        """The outcomes that have no partner on the other side."""
        return [value for case, repeats in self.cases.items() for value in repeats[len(other.cases.get(case, ())) :]]

    def sample(self, measure: str) -> Sample:
        repeats = [len(each) for each in self.cases.values()]
        return Sample(_measured(self.values, measure), np.repeat(np.arange(len(repeats)), repeats))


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
    A table with partial credit is compared by progress, and full credit is a pass.
    """
    if len(columns) != 2 or plain(columns[0]) == plain(columns[1]):
        raise InputError("name two different policies: the baseline, then the candidate.")
    path, notes = Path(table), list[str]()
    baseline, candidate = sides = _Side(columns[0]), _Side(columns[1])
    case_columns = [case] if case else []
    if long:
        _read_long(path, sides, [*long, *case_columns], notes)
    else:
        _read_wide(path, sides, case_columns, unpaired, notes)
    for side in sides:
        if np.isnan(side.values).all():
            raise InputError(f"there is no outcome for {side.name!r}.", Place(str(path)))

    has_partial_credit = any((side.values % 1 > 0).any() for side in sides)
    criteria = Criteria(margin, "progress" if has_partial_credit else "pass", sequential)
    questions = list(_unknown_outcomes(sides))
    if unpaired or (long and not case):
        family = [Samples(WHOLE, each, baseline.sample(each), candidate.sample(each)) for each in criteria.measures]
        judgement = judge_unpaired(family, criteria)
        notes.append("The trials are not paired.")
    else:
        judgement = _judge_paired(baseline, candidate, criteria, path)
        questions += _without_partners(baseline, candidate)
        if extra := candidate.beyond(baseline):
            notes.append(f"Left out: {count(len(extra), 'trial')} of {candidate.name} with no partner.")
    if judgement.decision.verdict == "no_worse" and not (baseline.values > 0).any():
        questions.append(NOTHING_TO_MATCH)

    gate = Gate.of(judgement.decision, [], questions + judgement.doubts)
    result = Comparison.of(baseline.name, candidate.name, judgement, gate, criteria)
    result.notes = notes
    return result


def _read_wide(path: Path, sides: Sequence[_Side], case_columns: list[str], unpaired: bool, notes: list[str]) -> None:
    rows = list(read_columns(path, [*(side.name for side in sides), *case_columns], notes))
    used = [(place, cells) for place, cells in rows if cells[0].strip() or cells[1].strip()]
    if len(used) < len(rows):
        notes.append(f"Left out: {count(len(rows) - len(used), 'row')} with no outcome for either policy.")
    for column, side in enumerate(sides):
        for place, cells in _rows_of_unpaired_column(used, column) if unpaired else used:
            side.add(cells[column], cells[2:], place)


def _rows_of_unpaired_column(rows: list[tuple[Place, list[str]]], column: int) -> list[tuple[Place, list[str]]]:
    """Columns may differ in length, or take turns. Any other empty cell is an unknown outcome."""
    filled = [number for number, (_, cells) in enumerate(rows) if cells[column].strip()]
    take_turns = not any(cells[0].strip() and cells[1].strip() for _, cells in rows)
    if take_turns or not filled:
        return [rows[number] for number in filled]
    return rows[: filled[-1] + 1]


def _read_long(path: Path, sides: Sequence[_Side], columns: list[str], notes: list[str]) -> None:
    wanted = {plain(side.name): side for side in sides}
    policies: dict[str, None] = {}
    for place, (policy, cell, *case_cells) in read_columns(path, columns, notes):
        if not policy.strip():
            raise InputError(f"the column {columns[0]!r} is empty here. Name the policy in every row.", place)
        policies[plain(policy)] = None
        if side := wanted.get(plain(policy)):
            side.add(cell, case_cells, place)
    if absent := [side.name for side in sides if not side.cases]:
        raise InputError(unknown("policy", absent[0], policies), Place(str(path)))
    if others := [policy for policy in policies if policy not in wanted]:
        notes.append(f"Rows of other policies were left out: {', '.join(others[:10])}.")


def _judge_paired(baseline: _Side, candidate: _Side, criteria: Criteria, path: Path) -> Judgement:
    rows = []
    for number, (case, repeats) in enumerate(baseline.cases.items()):
        rows += [(old, new, number) for old, new in zip(repeats, candidate.cases.get(case, ()), strict=False)]
    if not rows:
        raise InputError("the two policies have no case in common. Use --unpaired.", Place(str(path)))
    before, after, cluster = np.array(rows).T
    family = []
    for measure in criteria.measures:
        outcomes = Outcomes(_measured(before, measure), _measured(after, measure), cluster.astype(int))
        family.append(Hypothesis.of(WHOLE, measure, outcomes))
    return judge(family, criteria)


def _measured(values: np.ndarray, measure: str) -> np.ndarray:
    """Only full credit is a pass."""
    return np.floor(values) if measure == "pass" else values


def _unknown_outcomes(sides: Sequence[_Side]) -> Iterator[str]:
    for side in sides:
        if missing := sum(map(math.isnan, side.values)):
            yield f"{side.name} has no outcome in {count(missing, 'trial')}. Run them, and fill them in."


def _without_partners(baseline: _Side, candidate: _Side) -> Iterator[str]:
    if lacking := baseline.beyond(candidate):
        yield f"{candidate.name} lacks {count(len(lacking), 'trial')} that {baseline.name} has. Run them."
    if unexcused := [value for value in candidate.beyond(baseline) if value != 1]:
        trials = count(len(unexcused), "trial")
        yield f"{candidate.name} does not pass {trials} that {baseline.name} lacks. Run {baseline.name} on them."
