"""`run`: evaluate a policy on tasks and suites."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from embodied_evals.errors import InputError, Place
from embodied_evals.recording.experiment import MANIFEST, Experiment
from embodied_evals.recording.journal import ENDED_EARLY, check_free, clear_unborn
from embodied_evals.rollout.bench import Bench, Setup
from embodied_evals.rollout.schedule import rounds
from embodied_evals.spec.cases import Trial
from embodied_evals.spec.fields import listed
from embodied_evals.spec.plan import Plan, Target, kept_tasks, make_plan


def run(
    tasks: Target | Iterable[Target] | Plan,
    policy: Any,
    *,
    cases: int | None = None,
    repeats: int = 1,
    seed: int = 0,
    split: str = "all",
    out: str | Path | None = None,
    resume: bool = False,
    until: Callable[[Experiment], bool] | None = None,
    **options: Any,
) -> Experiment:
    """Run a policy on tasks or suites, given by name or path, and save the experiment.

    `policy` is a built-in name, `file.py:name`, `module:name`, a policy file, an adapter such as `onnx:FILE`, or a
    function, class or object. `cases` is the number for each task. `options` are those of `Setup`: `engine`, `workers`,
    `batch_size`, `policy_args`, `policy_timeout`, `python`, `latency`, `plugins`, `ray` and `progress`.
    `until` is asked between rounds of cases whether those so far are enough. Critical cases and kept tasks always run.
    """
    folder = None if out is None else Path(out)
    if resume and folder is None:
        raise InputError("--resume needs the experiment to finish: give it as --out.")
    earlier = Experiment(folder) if resume and folder and (folder / MANIFEST).exists() else None
    if folder and not earlier:
        if resume:
            clear_unborn(folder)
        check_free(folder)
    setup = Setup(**options)
    plan = tasks if isinstance(tasks, Plan) else make_plan(listed(tasks), cases, repeats, seed, split)
    with Bench(plan, policy, setup) as bench:
        if earlier:
            _check_same(earlier, plan, bench.provenance)
            trials = bench.reopen(earlier.path)
        else:
            bench.create(folder, seed=seed, split=split)
            trials = plan.trials
        for number, portion in enumerate(rounds(trials, _must_run(plan)) if until else [trials]):
            if until and number and until(Experiment(bench.journal.path)):
                bench.journal.end_early()
                break
            bench.run(portion)
    return Experiment(bench.journal.path)


def _must_run(plan: Plan) -> Callable[[Trial], bool]:
    kept = kept_tasks(task.stored["task"] for task in plan.tasks.values())
    return lambda trial: trial.case.critical or trial.case.task in kept


def _check_same(earlier: Experiment, plan: Plan, provenance: dict[str, Any]) -> None:
    manifest, trials = earlier.manifest, [each.trial for each in earlier.stream()]
    if len(trials) < len(plan.trials) and any(note.startswith(ENDED_EARLY) for note in manifest["notes"]):
        raise InputError("it ended once its answer was known, so there is nothing to resume.", Place(str(earlier.path)))
    differences = {
        "the policy, its arguments or a file that they name": manifest["policy"]["hash"]
        != provenance["policy"]["hash"],
        "the engine or its version": manifest["engine"] != provenance["engine"],
        "a task, scene or rule": manifest["task_hashes"] != {name: task.hash for name, task in plan.tasks.items()},
        "the cases, repeats, split or seed": trials != plan.trials,
    }
    if changed := [what for what, differs in differences.items() if differs]:
        cause = (
            f"cannot resume, because {changed[0]} changed. Repeat the first command exactly, or choose another --out."
        )
        raise InputError(cause, Place(str(earlier.path)))
