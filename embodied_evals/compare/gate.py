"""The release gate. Its hard reasons need no statistics: one trial is enough."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from embodied_evals.compare.decision import Decision
from embodied_evals.compare.pairing import Pairs
from embodied_evals.spec.plan import kept_tasks
from embodied_evals.words import count


@dataclass
class Gate:
    """`passed` is None where there is no answer. `failures` are the hard reasons, apart from the verdict."""

    passed: bool | None
    failures: list[str] = field(default_factory=list)
    open_questions: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, decision: Decision, failures: list[str], open_questions: list[str]) -> Gate:
        if failures or decision.verdict == "worse":
            return cls(False, failures, open_questions)
        return cls(None if open_questions or decision.verdict == "inconclusive" else True, failures, open_questions)

    @property
    def exit_status(self) -> int:
        return {True: 0, False: 1, None: 3}[self.passed]


def gate(pairs: Pairs, decision: Decision, show_heldout: bool) -> Gate:
    def which(rows: pd.DataFrame) -> str:
        cases = rows.drop_duplicates("case")
        shown = list((cases if show_heldout else cases[cases["split"] != "heldout"])["case"])
        hidden = [f"{len(cases) - len(shown)} held out"] * (len(shown) < len(cases))
        return ", ".join([*shown[:5], *[f"{len(shown) - 5} more"] * (len(shown) > 5), *hidden])

    baseline, candidate = pairs.baseline, pairs.candidate
    old, new = (
        {str(task): own for task, own in side.table.groupby("task", sort=False)} for side in (baseline, candidate)
    )
    kept = kept_tasks(side.definition(task) for side in (baseline, candidate) for task in side.rules)
    failures, questions, by_task = [], list(pairs.obstacles), pairs.by_task
    pairs.notes += [f"{task} is in a keep list, and was not compared." for task in sorted(kept - {*old})]
    for task, trials in new.items():
        before = old.get(task, baseline.table.iloc[:0])
        for rule in candidate.rules[task]:
            column = f"rule.{rule}"
            was_broken = column in before and (before[column] == 0).any()
            if not was_broken and len(broken := trials[trials[column] == 0]):
                why = "never broke" if rule in baseline.rules.get(task, ()) else "was not graded on"
                failures.append(f"It breaks {rule} in {task}, which the baseline {why}: {which(broken)}.")
        if task in kept and task in by_task:
            outcomes = pairs.outcomes("passed", rows := by_task[task])
            always_passed = np.unique(outcomes.cluster)[outcomes.by_case(outcomes.baseline == 1) == 1]
            if (lost := np.isin(outcomes.cluster, always_passed) & (outcomes.candidate == 0)).any():
                failures.append(
                    f"{task} must be kept, and goes from pass to fail: {which(pairs.new.iloc[rows[lost]])}."
                )
        critical = set(before.loc[before["critical"] == 1, "case"])
        must_pass = trials[(trials["critical"] == 1) | trials["case"].isin(critical)]
        if len(failed := must_pass[must_pass["passed"] == 0]):
            failures.append(f"Critical or regression cases of {task} fail: {which(failed)}.")
        due = critical | (set(before.loc[before["passed"] == 1, "case"]) if task in kept else set())
        if due and (missing := due - set(trials["case"])):
            questions.append(f"The candidate did not run {count(len(missing), 'case')} of {task} that must pass.")
        # A trial that already failed may have been cut short. Only an unknown headline leaves the question open.
        unknown = trials["passed"].isna() & ((trials["invalid"] != 1) | trials.index.isin(must_pass.index))
        if unknown.any():
            questions.append(
                f"{unknown.sum()} of the candidate's trials of {task} have no verdict: {which(trials[unknown])}."
            )
    return Gate.of(decision, failures, questions)
