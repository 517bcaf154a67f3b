"""`run_against`: run a candidate on a baseline's cases, only until the sequential test knows the answer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from embodied_evals.compare.comparison import Comparison, check_options, compare, judge
from embodied_evals.compare.decision import MARGIN
from embodied_evals.compare.pairing import pair, turns
from embodied_evals.compare.results import KEY, from_rows, load_results
from embodied_evals.errors import InputError, Place
from embodied_evals.recording.episode import End
from embodied_evals.recording.experiment import Experiment
from embodied_evals.rollout.run import run
from embodied_evals.spec.code import import_code
from embodied_evals.spec.fields import listed
from embodied_evals.spec.plan import Target, make_plan
from embodied_evals.words import count


def run_against(
    baseline: str | Path | Experiment,
    tasks: Target | Iterable[Target],
    policy: Any,
    *,
    cases: int | None = None,
    repeats: int | None = None,
    seed: int | None = None,
    split: str | None = None,
    margin: float = MARGIN,
    measure: str = "pass",
    show_heldout: bool = False,
    **options: Any,
) -> Comparison:
    """The cases, repeats, seed and split default to the baseline's. Other options are those of `run`.

    Critical cases, and the baseline's cases of kept tasks, always run.
    The candidate's experiment is `Experiment(result.candidate)`.
    """
    check_options(margin, measure)
    known = load_results(baseline)
    for plugin in options.get("plugins", ()):
        import_code(plugin, "plugin")
    table, manifest = known.table, known.manifest
    cases = int(table.groupby("task")["case"].nunique().max()) if cases is None else cases
    repeats = int(table["repeat"].max()) + 1 if repeats is None else repeats
    seed = manifest.get("seed", 0) if seed is None else seed
    split = split or manifest.get("split", "all")
    plan = make_plan(listed(tasks), cases, repeats, seed, split)
    keys = set(table[KEY].itertuples(index=False, name=None))
    if not any(trial.key in keys for trial in plan.trials):
        raise InputError(
            "the baseline has no case in common with this run. Use its tasks and seed.", Place(str(known.path))
        )
    unmatched = Counter(trial.case.task for trial in plan.trials if trial.key not in keys and not trial.case.critical)
    plan.notes += [
        f"{count(number, 'trial')} of {task} did not run: the baseline lacks {'it' if number == 1 else 'them'}."
        for task, number in unmatched.items()
    ]
    plan.trials = [trial for trial in plan.trials if trial.key in keys or trial.case.critical]
    plan.tasks = {
        name: task for name, task in plan.tasks.items() if any(trial.case.task == name for trial in plan.trials)
    }

    def is_known(so_far: Experiment) -> bool:
        results = from_rows(so_far, so_far.rows())
        # Cases that ran ahead of their turn must not sway the decision to stop, or the test would have two orders.
        turn = turns(results.table)
        in_turn = turn < turn[results.table["end"] == End.NOT_RUN].min()
        results = replace(results, table=results.table[in_turn].reset_index(drop=True))
        return judge(pair(known, results), margin, True, measure)[1].is_final

    candidate = run(plan, policy, seed=seed, split=split, until=is_known, **options)
    result = compare(baseline, candidate, margin=margin, sequential=True, measure=measure, show_heldout=show_heldout)
    result.notes += candidate.manifest["notes"]
    return result
