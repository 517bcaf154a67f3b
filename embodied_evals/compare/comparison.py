"""`compare`: can the candidate ship in place of the baseline?"""

from __future__ import annotations

import html
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from embodied_evals.compare.cases import ChangedCase, Consistency, changed_cases, consistency
from embodied_evals.compare.decision import ALPHA, MARGIN, Contrast, Decision, Outcomes, check_margin, contrast, decide
from embodied_evals.compare.fleets import are_different_fleets, fleet_contrasts
from embodied_evals.compare.gate import Gate, gate
from embodied_evals.compare.pairing import Pairs, pair
from embodied_evals.compare.results import QUALITY, load_results
from embodied_evals.errors import InputError, unknown
from embodied_evals.recording.experiment import Experiment
from embodied_evals.stats.paired import sign_flip_p
from embodied_evals.words import count

MEASURES = {"pass": "passed", "progress": "progress"}


@dataclass
class Comparison:
    """The statistical `verdict`, and apart from it the `gate`."""

    baseline: str
    candidate: str
    decision: Decision
    gate: Gate
    margin: float
    sequential: bool
    contrasts: list[Contrast]
    """The whole first, then each task followed by its rules."""
    splits: dict[str, Contrast] = field(default_factory=dict)
    regressions: list[ChangedCase] = field(default_factory=list)
    fixes: list[ChangedCase] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    """Of regressions and fixes, those of them that are held out and not listed, and trials that were not paired."""
    consistency: dict[str, Consistency] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        return self.decision.verdict

    @property
    def decided_at(self) -> int | None:
        return self.decision.decided_at

    @property
    def exit_status(self) -> int:
        return self.gate.exit_status

    @property
    def table(self) -> pd.DataFrame:
        """The contrasts, indexed by task and measure."""
        return pd.DataFrame(map(asdict, self.contrasts)).set_index(["task", "measure"])

    def _repr_html_(self) -> str:
        gate = {True: "passed", False: "failed", None: "has no answer"}[self.gate.passed]
        lines = [f"{self.candidate} against {self.baseline}: {self.decision.why}. The gate {gate}."]
        lines += [*self.gate.failures, *self.gate.open_questions, *self.notes]
        table = self.table[["trials", "baseline", "candidate", "difference", "low", "high", "regressed", "fixed"]]
        return "".join(f"<p>{html.escape(line)}</p>" for line in lines) + table.to_html(float_format="{:g}".format)

    def to_data(self) -> dict[str, Any]:
        data = asdict(self)
        return data.pop("decision") | data | {"exit_status": self.exit_status}


def compare(
    baseline: str | Path | Experiment,
    candidate: str | Path | Experiment,
    *,
    margin: float = MARGIN,
    sequential: bool = False,
    measure: str = "pass",
    show_heldout: bool = False,
) -> Comparison:
    """Compare two experiments case by case.

    `margin` is the loss that still counts as no worse. `measure` is `pass` or `progress`. With `sequential`, the tests
    stay valid however often the comparison is repeated as cases are added.
    """
    check_options(margin, measure)
    old, new = load_results(baseline), load_results(candidate)
    if are_different_fleets(old, new):
        rows, decision, *reasons = fleet_contrasts(old, new, margin, sequential, MEASURES[measure])
        notes = ["The episodes are not paired. The two may have met different work, which alone can change a rate."]
        names = str(old.path), str(new.path)
        return Comparison(*names, decision, Gate.of(decision, *reasons), margin, sequential, rows, notes=notes)
    pairs = pair(old, new)
    show_heldout |= pairs.candidate.manifest.get("split") == "heldout"
    family, decision = judge(pairs, margin, sequential, measure)
    rows = [row for row, _ in family]
    _add_details(pairs, rows)
    names = str(pairs.baseline.path), str(pairs.candidate.path)
    result = Comparison(
        *names, decision, gate(pairs, decision, show_heldout), margin, sequential, rows, notes=pairs.notes
    )
    result.regressions, regressions, hidden_regressions = changed_cases(pairs, -1, show_heldout)
    result.fixes, fixes, hidden_fixes = changed_cases(pairs, 1, show_heldout)
    result.counts = {"regressions": regressions, "hidden_regressions": hidden_regressions, "fixes": fixes}
    result.counts |= {"hidden_fixes": hidden_fixes, **pairs.left_out}
    result.consistency = consistency(pairs, show_heldout)
    _add_splits(pairs, result, measure)
    for side, table in (("baseline", pairs.old), ("candidate", pairs.new)):
        if missing := int(table["passed"].isna().sum()):
            result.notes.append(
                f"The {side} has no verdict in {count(missing, 'paired trial')}. That counts against every claim."
            )
    if bare := [task for task in pairs.by_task if not pairs.candidate.rules[task]]:
        result.notes.append(
            f"There are no safety rules in {', '.join(bare)}, so plain success is compared and safety is unknown."
        )
    return result


def check_options(margin: float, measure: str) -> None:
    check_margin(margin)
    if measure not in MEASURES:
        raise InputError(unknown("measure", measure, MEASURES))


def judge(
    pairs: Pairs, margin: float, sequential: bool, measure: str
) -> tuple[list[tuple[Contrast, Outcomes]], Decision]:
    """The hypotheses that are tested, and the decision."""
    column, by_task = MEASURES[measure], pairs.by_task
    tests = [("all", measure, pairs.outcomes(column))]
    for task, rows in by_task.items():
        tests += [(task, measure, pairs.outcomes(column, rows))] * (len(by_task) > 1)
        tests += [(task, f"rule.{rule}", pairs.outcomes(f"rule.{rule}", rows)) for rule in pairs.shared_rules(task)]
    family = [(contrast(*test), test[2]) for test in tests]
    old, new = pairs.old, pairs.new
    is_identical = (
        (old["state_hash"] == new["state_hash"]) & (new["state_hash"] != "") & (old["passed"] == new["passed"])
    )
    is_whole = not pairs.left_out["only_in_baseline"]
    return family, decide(family, margin, sequential, is_whole and bool(is_identical.all()))


def _add_details(pairs: Pairs, contrasts: list[Contrast]) -> None:
    by_task, both = pairs.by_task, ((pairs.old["success"] == 1) & (pairs.new["success"] == 1)).to_numpy()
    for row in contrasts:
        rows = by_task.get(row.task, np.arange(len(both)))
        if row.measure.startswith("rule."):
            margins = pairs.outcomes(row.measure.replace("rule.", "margin.", 1), rows)
            row.worst_margins = _least(margins.baseline), _least(margins.candidate)
            continue
        progress = pairs.outcomes("progress", rows)
        row.quality["progress"] = (
            float(np.nan_to_num(progress.baseline).mean()),
            float(np.nan_to_num(progress.candidate).mean()),
        )
        for name in QUALITY:
            own = pairs.outcomes(name, rows[both[rows]])
            if (known := ~np.isnan(own.baseline + own.candidate)).any():
                row.quality[name] = float(np.median(own.baseline[known])), float(np.median(own.candidate[known]))


def _add_splits(pairs: Pairs, result: Comparison, measure: str) -> None:
    outcomes = {}
    for split in ("tuning", "heldout"):
        if len(rows := np.flatnonzero(pairs.new["split"] == split)):
            outcomes[split] = pairs.outcomes(MEASURES[measure], rows)
            result.splits[split] = contrast("all", measure, outcomes[split])
    if "tuning" in outcomes and sign_flip_p(outcomes["tuning"].at_worst) <= ALPHA:
        if "heldout" not in outcomes:
            result.notes.append("Only tuning cases were compared. Confirm the gain with --split heldout.")
        elif result.splits["heldout"].difference <= 0:
            result.notes.append(
                "Tuning cases gain and held-out cases do not. The change may fit only the cases it was tuned on."
            )


def _least(values: np.ndarray) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmin(values))
