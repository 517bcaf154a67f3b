"""Trials of two experiments matched by case and repeat, with an account of all that could not be."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from embodied_evals.compare.decision import Outcomes
from embodied_evals.compare.results import KEY, Results
from embodied_evals.errors import InputError
from embodied_evals.words import count

SAME_CASES = "Run the same tasks with the same --seed and --split."
_GRADING = ("goal", "hold", "time_limit", "safety", "expect")
_WORLD = ("scene", "pushes", "noise", "supervisor")


@dataclass
class Pairs:
    """Row i of `old` and of `new` are one trial. `cluster` numbers the cases in the order of a sequential test."""

    baseline: Results
    candidate: Results
    old: pd.DataFrame
    new: pd.DataFrame
    cluster: np.ndarray
    left_out: dict[str, int]
    notes: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    """Differences between the experiments that leave the gate without an answer."""

    def outcomes(self, column: str, rows: np.ndarray | slice = slice(None)) -> Outcomes:
        return Outcomes(self.old[column].to_numpy()[rows], self.new[column].to_numpy()[rows], self.cluster[rows])

    @property
    def by_task(self) -> dict[str, np.ndarray]:
        return self.new.groupby("task", sort=False).indices  # type: ignore[return-value]

    def shared_rules(self, task: str) -> list[str]:
        return [name for name in self.candidate.rules[task] if name in self.baseline.rules[task]]


def pair(baseline: Results, candidate: Results) -> Pairs:
    old, new = baseline.table, candidate.table
    match = new[KEY].reset_index().merge(old[KEY].reset_index(), on=KEY, suffixes=("_new", "_old"))
    if match.empty:
        raise InputError(_nothing_in_common(baseline, candidate))
    left_out = {"only_in_baseline": len(old) - len(match), "only_in_candidate": len(new) - len(match)}
    notes = [
        _unmatched(name, table[~table.index.isin(match[f"index_{side}"])])
        for name, side, table in (("baseline", "old", old), ("candidate", "new", new))
        if len(table) > len(match)
    ]
    old, new = old.iloc[match["index_old"]].reset_index(drop=True), new.iloc[match["index_new"]].reset_index(drop=True)
    moved = (old["start_hash"] != new["start_hash"]) & (old["start_hash"] != "") & (new["start_hash"] != "")
    invalid = (old["invalid"] == 1) & (new["invalid"] == 1) & ~moved
    obstacles: list[str] = []
    for key, rows, why in (
        ("different_starts", moved, ("starts differently, and is", "start differently, and are")),
        ("invalid", invalid, ("is invalid in both, and is", "are invalid in both, and are")),
    ):
        left_out[key] = int(rows.sum())
        if rows.any():
            (obstacles if key == "different_starts" else notes).append(
                f"{_counts(new[rows])} {why[int(rows.sum() > 1)]} not paired."
            )
    if (dropped := moved | invalid).all():
        raise InputError(f"no trial can be paired: {' '.join(obstacles + notes)} Run both policies on the same scene.")
    if dropped.any():
        old, new = old[~dropped].reset_index(drop=True), new[~dropped].reset_index(drop=True)
    pairs = Pairs(baseline, candidate, old, new, turns(new), left_out, notes, obstacles)
    _name_changes(pairs)
    return pairs


def turns(table: pd.DataFrame) -> np.ndarray:
    """A number for each row's case, such that tasks take turns: every task's first case, then every second one."""
    case = table.groupby(["task", "case"], sort=False).ngroup().to_numpy()
    task = pd.factorize(table["task"])[0][np.unique(case, return_index=True)[1]]
    rank = pd.Series(task).groupby(task).cumcount().to_numpy()
    return np.argsort(np.lexsort((task, rank)))[case]


def _name_changes(pairs: Pairs) -> None:
    baseline, candidate = pairs.baseline, pairs.candidate
    engines = [" ".join(side.manifest.get("engine", {}).values()) for side in (baseline, candidate)]
    if engines[0] != engines[1]:
        pairs.notes.append(f"The engine changed from {engines[0]} to {engines[1]}. That alone can change verdicts.")
    for task in baseline.rules:
        if task not in candidate.rules:
            pairs.obstacles.append(f"The candidate did not run the task {task}.")
            continue
        before, after = baseline.definition(task), candidate.definition(task)
        changed = [key for key in {**before, **after} if before.get(key) != after.get(key)] if before and after else []
        rules = [
            {name: rule for entry in each.get("safety", ()) for name, rule in entry.items()} for each in (before, after)
        ]
        names = {*baseline.rules[task]} ^ {*candidate.rules[task]} | {
            n for n in rules[0] if after and rules[0][n] != rules[1].get(n)
        }
        graded = [key for key in changed if key in _GRADING and key != "safety"] + [
            f"the rule {name}" for name in sorted(names)
        ]
        if graded:
            advice = "Regrade both by the same task, with `grade --task`."
            pairs.obstacles.append(
                f"In {task}, {', '.join(graded)} changed, so the verdicts mean different things. {advice}"
            )
        if world := [key for key in changed if key in _WORLD and _physical(key, before) != _physical(key, after)]:
            pairs.obstacles.append(f"In {task}, {', '.join(world)} changed. Run the baseline again on the new task.")
        if rest := [key for key in changed if key not in (*_GRADING, *world)]:
            pairs.notes.append(f"In {task}, {', '.join(rest)} changed.")


def _physical(key: str, task: dict[str, object]) -> object:
    """Cameras are for the policy, and do not make a trial easier or harder to grade."""
    value = task.get(key)
    return {k: v for k, v in value.items() if k != "cameras"} if key == "scene" and isinstance(value, dict) else value


def _counts(rows: pd.DataFrame) -> str:
    return ", ".join(f"{count(number, 'trial')} of {task}" for task, number in Counter(rows["task"]).items())


def _unmatched(side: str, rows: pd.DataFrame) -> str:
    return f"Only the {side} has {_counts(rows)}. {'It is' if len(rows) == 1 else 'They are'} not paired."


def _nothing_in_common(baseline: Results, candidate: Results) -> str:
    return f"the experiments have no case in common: {contents(baseline)}, and {contents(candidate)}. {SAME_CASES}"


def contents(side: Results) -> str:
    """What decides which cases an experiment has."""
    split = side.manifest.get("split", "all")
    drawn = f"seed {side.manifest.get('seed', '?')}" + f" and split {split}" * (split != "all")
    return f"{side.path} has {', '.join(list(side.rules)[:5])} with {drawn}"
