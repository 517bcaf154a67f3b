"""`rank`: three or more experiments, in order where the data can tell them apart."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from embodied_evals.compare.comparison import MEASURES, check_options, judge
from embodied_evals.compare.decision import ALPHA, MARGIN
from embodied_evals.compare.gate import gate
from embodied_evals.compare.pairing import SAME_CASES, contents, pair
from embodied_evals.compare.results import KEY, Results, load_results
from embodied_evals.errors import InputError
from embodied_evals.recording.experiment import Experiment
from embodied_evals.stats.intervals import wilson
from embodied_evals.stats.paired import holm, sign_flip_p
from embodied_evals.words import count


@dataclass
class Standing:
    """One experiment. `rank` is one more than the number that beat it, so those that cannot be told apart tie."""

    experiment: str
    rank: int
    rate: float
    low: float
    high: float
    unknown: int
    beats: list[str]
    change: float | None = None
    verdict: str | None = None
    gate: bool | None = None
    """These three are against the experiment before it, in the order given."""


@dataclass
class Ranking:
    """`history` is in the order given, and `ranking` best first. Both are on the cases that all have."""

    cases: int
    history: list[Standing]
    notes: list[str]

    @property
    def ranking(self) -> list[Standing]:
        return sorted(self.history, key=lambda each: (each.rank, -each.rate))

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(map(asdict, self.history)).set_index("experiment")

    def to_data(self) -> dict[str, Any]:
        return asdict(self) | {"ranking": list(map(asdict, self.ranking))}


def rank(experiments: Sequence[str | Path | Experiment], *, margin: float = MARGIN, measure: str = "pass") -> Ranking:
    """Every pair is tested both ways, with a 5% chance in all of ordering two that are equal."""
    check_options(margin, measure)
    if len(experiments) < 2:
        raise InputError("a ranking needs at least two experiments.")
    whole = list(map(load_results, experiments))
    keys = [pd.MultiIndex.from_frame(side.table[KEY]) for side in whole]
    if not len(common := _common(keys)):
        raise InputError(_odd_one_out(whole, keys))
    sides = [
        replace(side, table=side.table[own.isin(common)].reset_index(drop=True))
        for side, own in zip(whole, keys, strict=True)
    ]
    notes = [
        f"{side.path} has {count(len(own) - len(common), 'trial')} that another lacks."
        for side, own in zip(whole, keys, strict=True)
        if len(own) > len(common)
    ]
    standings, column = [], MEASURES[measure]
    for side in sides:
        means = side.table[column].fillna(0).groupby([side.table["task"], side.table["case"]]).mean()
        missing = int(side.table[column].isna().sum())
        standings.append(
            Standing(str(side.path), 1, float(means.mean()), *wilson(means.sum(), len(means)), missing, [])
        )
    claims = {}
    for first, second in itertools.combinations(range(len(sides)), 2):
        pairs = pair(sides[first], sides[second])
        outcomes = pairs.outcomes(column)
        claims[second, first], claims[first, second] = sign_flip_p(outcomes.at_worst), sign_flip_p(-outcomes.at_best)
        notes += [f"{sides[first].name} and {sides[second].name}: {note}" for note in pairs.obstacles + pairs.notes]
        if second == first + 1:
            family, decision = judge(pairs, margin, False, measure)
            later = standings[second]
            later.change, later.verdict, later.gate = (
                family[0][0].difference,
                decision.verdict,
                gate(pairs, decision, False).passed,
            )
    for (winner, loser), p in zip(claims, holm(list(claims.values()), [1.0] * len(claims)), strict=True):
        if p <= ALPHA:
            standings[winner].beats.append(standings[loser].experiment)
            standings[loser].rank += 1
    return Ranking(len(means), standings, notes)


def _common(keys: Sequence[pd.MultiIndex]) -> pd.Index:
    common: pd.Index = keys[0]
    for other in keys[1:]:
        common = common.intersection(other)
    return common


def _odd_one_out(sides: list[Results], keys: list[pd.MultiIndex]) -> str:
    odd = [side for index, side in enumerate(sides) if len(_common(keys[:index] + keys[index + 1 :]))]
    lead = (
        f"{odd[0].path} has none of the cases that the others share"
        if len(odd) == 1
        else "the experiments have no case in common"
    )
    return f"{lead}: {'; '.join(map(contents, sides))}. {SAME_CASES}"
