"""Two imported experiments of different logs, such as two weeks of a fleet, compared without pairs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from embodied_evals.compare.decision import A_SIDE, Contrast, Decision, Outcomes, contrast, decide
from embodied_evals.compare.results import Results
from embodied_evals.compare.unpaired import compare_unpaired
from embodied_evals.recording.experiment import LOG_ENGINE
from embodied_evals.stats.paired import holm
from embodied_evals.words import count


def are_different_fleets(*sides: Results) -> bool:
    """Episodes of logs are paired only if they are the same recordings, as after a regrade."""
    are_logs = all(side.manifest.get("engine") == LOG_ENGINE for side in sides)
    return are_logs and len({frozenset(zip(s.table["case"], s.table["state_hash"], strict=True)) for s in sides}) > 1


def fleet_contrasts(
    baseline: Results, candidate: Results, margin: float, sequential: bool, column: str
) -> tuple[list[Contrast], Decision, list[str], list[str]]:
    """The whole and each rule; the decision; and the gate's hard reasons and open questions."""
    (task, rules), (old_task, old_rules) = (next(iter(side.rules.items())) for side in (candidate, baseline))
    same = [
        rule for rule in rules if rule in old_rules and _text(baseline, old_task, rule) == _text(candidate, task, rule)
    ]
    measures = {"pass" if column == "passed" else column: column} | {f"rule.{rule}": f"rule.{rule}" for rule in same}
    sides = {
        measure: [side.table[own].to_numpy() for side in (baseline, candidate)] for measure, own in measures.items()
    }
    if sequential:
        # Independent episodes may be paired in any order that ignores their outcomes.
        shared = min(len(baseline.table), len(candidate.table))
        pairs = {
            measure: Outcomes(old[:shared], new[:shared], np.arange(shared)) for measure, (old, new) in sides.items()
        }
        family = [(contrast(task if "." in measure else "all", measure, own), own) for measure, own in pairs.items()]
        rows, decision = [row for row, _ in family], decide(family, margin, sequential)
    else:
        tests = [compare_unpaired([[[value] for value in side] for side in own], margin) for own in sides.values()]
        rows = [
            replace(row, task=task if "." in measure else "all", measure=measure)
            for measure, (row, _) in zip(sides, tests, strict=True)
        ]
        adjusted = holm([row.p_worse or 0.0 for row in rows], [max(len(same), 1)] + [1] * len(same))
        for row, p in zip(rows, adjusted, strict=True):
            row.p_worse, row.is_worse = p, p <= 2 * A_SIDE
        decision = tests[0][1]
        if worse := [
            row.measure.replace("rule.", "on the rule ").replace("pass", "overall") for row in rows if row.is_worse
        ]:
            decision = Decision("worse", f"worse {', '.join(worse)}", decision.p_better)
        elif decision.verdict == "worse":
            decision = Decision.of("inconclusive", margin, decision.p_better)
    failures = [
        f"It breaks {rule} in {count(broken, 'episode')}, and the baseline in none."
        for rule in same
        if (broken := (sides[f"rule.{rule}"][1] == 0).sum()) and not (sides[f"rule.{rule}"][0] == 0).any()
    ]
    missing = candidate.table["passed"].isna().sum()
    questions = [f"{missing} of the candidate's episodes have no verdict."] * bool(missing)
    goals = [side.definition(name).get("goal") for side, name in ((baseline, old_task), (candidate, task))]
    if {*rules, *old_rules} != {*same} or goals[0] != goals[1]:
        questions.append("The two were graded by different goals or rules. Import or regrade both by the same.")
    return rows, decision, failures, questions


def _text(side: Results, task: str, rule: str) -> object:
    return next(entry[rule]["rule"] for entry in side.definition(task)["safety"] if rule in entry)
