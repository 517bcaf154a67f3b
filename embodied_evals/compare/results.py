"""An experiment's table of trials, read quickly enough to compare very large ones."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from embodied_evals.errors import InputError, Place
from embodied_evals.recording.experiment import MANIFEST, TABLE, Experiment, folder_of, not_a_sample

KEY = ["task", "case", "repeat"]
QUALITY = ("time_to_goal", "path_length", "jerk", "effort")

_VERDICTS = ("success", "safe", "safe_success", "critical", "invalid")
_TEXT = ("task", "case", "split", "end", "state_hash", "start_hash", "episode", "reason", "name")
_REQUIRED = (*KEY, "success", "safe_success")


@dataclass(frozen=True)
class Results:
    """`table` has verdicts as 1, 0 or NaN, and `passed`: safe success or, for a task with no rules, success."""

    path: Path
    table: pd.DataFrame
    manifest: dict[str, Any]
    rules: dict[str, list[str]]
    """The names of each task's safety rules."""

    @property
    def name(self) -> str:
        return self.path.resolve().name

    def definition(self, task: str) -> dict[str, Any]:
        return self.manifest.get("tasks", {}).get(task, {}).get("task", {})


def load_results(source: str | Path | Experiment) -> Results:
    path = folder_of(source)
    file = path / TABLE
    if (path / MANIFEST).exists() and Experiment(path).search:
        raise not_a_sample(path)
    if not file.is_file():
        return from_rows(experiment := Experiment(path), experiment.rows())
    try:
        table = pd.read_csv(
            file,
            usecols=lambda name: (
                name in (*_TEXT, *_VERDICTS, *QUALITY, "repeat", "progress", "searched")
                or name.startswith(("rule.", "margin."))
            ),
            dtype=dict.fromkeys(_TEXT, object),
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )
        if "searched" in table:
            raise not_a_sample(path)
        if missing := [name for name in _REQUIRED if name not in table]:
            raise ValueError(f"it has no column {missing[0]!r}")
        return _results(path, table, Experiment(path) if (path / MANIFEST).exists() else None)
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        cause = f"the table is damaged: {error}. Delete it, and it is rebuilt from the verdicts."
        raise InputError(cause, Place(str(file))) from None


def from_rows(experiment: Experiment, rows: list[dict[str, Any]]) -> Results:
    return _results(experiment.path, pd.DataFrame(rows), experiment)


def _results(path: Path, table: pd.DataFrame, experiment: Experiment | None) -> Results:
    names = [str(name).removeprefix("margin.") for name in table if str(name).startswith("margin.")]
    numbers = [*_VERDICTS, *QUALITY, "progress", *(f"{kind}.{name}" for name in names for kind in ("margin", "rule"))]
    columns = {name: table[name].to_numpy(float, na_value=np.nan) if name in table else np.nan for name in numbers}
    texts = {name: table[name].fillna("") if name in table else "" for name in _TEXT}
    result = pd.DataFrame({**texts, "repeat": table["repeat"], **columns})
    for name in (name for name in names if f"rule.{name}" not in table):
        result[f"rule.{name}"] = np.where(result[f"margin.{name}"].isna(), np.nan, result[f"margin.{name}"] >= 0)
    if result.duplicated(KEY).any():
        raise ValueError("a trial is in it twice")
    measured = result.groupby("task", sort=False)[[f"rule.{name}" for name in names]].count() if names else None
    rules = {
        task: [name for name in names if measured is not None and measured.at[task, f"rule.{name}"]]
        for task in result["task"].unique()
    }
    if experiment:
        rules = {task: experiment.rules.get(task, own) for task, own in rules.items()}
    is_judged = result["task"].isin([task for task, own in rules.items() if own]) | result["safe_success"].notna()
    result["passed"] = result["safe_success"].where(is_judged, result["success"])
    return Results(path, result, experiment.manifest if experiment else {}, rules)
