"""`run`: evaluate a policy on tasks and suites."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from embodied_evals.errors import InputError, Interrupted, Place
from embodied_evals.policies.loading import PolicySource
from embodied_evals.recording.episode import End
from embodied_evals.recording.experiment import MANIFEST, Experiment
from embodied_evals.recording.journal import Journal, check_free, default_folder, new_folder
from embodied_evals.rollout.crew import CannotTravel, Crew, Inline, Progress, cores
from embodied_evals.rollout.foreign import make_rig
from embodied_evals.rollout.regrade import RegradeJob
from embodied_evals.rollout.schedule import Schedule, rounds
from embodied_evals.rollout.trials import TrialJob
from embodied_evals.rollout.wave import BaseRig
from embodied_evals.spec.cases import Trial
from embodied_evals.spec.code import import_code
from embodied_evals.spec.fields import listed
from embodied_evals.spec.files import ListedCase
from embodied_evals.spec.plan import Plan, Target, kept_tasks, make_plan

POLICY_TIMEOUT = 30.0
_TRIALS_A_WORKER = 8
_UNSEEDED = "The policy cannot be seeded, so another run may differ. Its episodes still replay exactly."


def run(
    tasks: Target | Iterable[Target] | Plan,
    policy: Any,
    *,
    cases: int | None = None,
    repeats: int = 1,
    seed: int = 0,
    split: str = "all",
    engine: str = "mujoco",
    workers: int | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    policy_args: Mapping[str, Any] | None = None,
    policy_timeout: float = POLICY_TIMEOUT,
    python: str | None = None,
    latency: float | None = None,
    batch_size: int | None = None,
    plugins: Iterable[str | Path] = (),
    progress: Progress | None = None,
    until: Callable[[Experiment], bool] | None = None,
) -> Experiment:
    """Run a policy on tasks or suites, given by name or path, and save the experiment.

    `policy` is a built-in name, `file.py:name`, `module:name`, a policy file, an adapter such as `onnx:FILE`, or a
    function, class or object. `python` is the interpreter to run it in, and `latency` the seconds that the world runs
    on at each call. `cases` is the number for each task.
    `workers` is the number of processes, all cores by default. `batch_size` is the most trials that a
    worker runs together; neither changes any result. `policy_timeout` is in seconds, for one call.
    `until` is asked between rounds of cases whether those so far are enough. Critical cases and kept tasks always run.
    """
    for name, value in (("workers", workers), ("batch size", batch_size), ("policy time-out", policy_timeout)):
        if value is not None and not value > 0:
            raise InputError(f"the {name} must be more than 0, got {value}.")
    folder = None if out is None else Path(out)
    if resume and folder is None:
        raise InputError("--resume needs the experiment to finish: give it as --out.")
    earlier = Experiment(folder) if resume and folder and (folder / MANIFEST).exists() else None
    if folder and not earlier:
        check_free(folder)
    for plugin in plugins:
        import_code(plugin, "plugin")
    plan = tasks if isinstance(tasks, Plan) else make_plan(listed(tasks), cases, repeats, seed, split)
    widths, simulators = {}, []
    for name in plan.tasks:
        rig = _checked(plan, name, engine)
        widths[name] = rig.width(batch_size)
        simulators.append(rig.simulator)
    source = (
        policy
        if isinstance(policy, PolicySource)
        else PolicySource.of(policy, policy_args, python=python, latency=latency)
    )
    job = TrialJob(plan.tasks, source, engine, policy_timeout, plan.head_start)
    with _hire(job, workers, len(plan.trials)) as crew:
        provenance = {
            "policy": crew.greeting.identity,
            "engine": {key: ", ".join(sorted({each[key] for each in simulators})) for key in ("name", "version")},
            "seed": seed,
            "split": split,
            "notes": plan.notes + [_UNSEEDED] * ("repeatable" in crew.greeting.identity),
        }
        if earlier:
            _check_same(earlier, plan, provenance)
        path = earlier.path if earlier else new_folder(folder, default_folder(next(iter(plan.tasks)), job.policy.name))
        with Journal(path) as journal:
            if earlier:
                trials = _unfinished(journal, plan)
            else:
                journal.create(plan.tasks, trials := plan.trials, provenance)
            try:
                schedule = Schedule(crew, len(trials), widths, path.resolve(), policy_timeout)
                for number, portion in enumerate(rounds(trials, _must_run(plan)) if until else [trials]):
                    if until and number and until(Experiment(path)):
                        journal.end_early()
                        break
                    with contextlib.closing(schedule.run(portion, progress or (lambda done, total: None))) as verdicts:
                        for verdict in verdicts:
                            journal.add(verdict)
            except KeyboardInterrupt:
                crew.__exit__()
                _unfinished(journal, plan)
                raise Interrupted(path) from None
    return Experiment(path)


def _must_run(plan: Plan) -> Callable[[Trial], bool]:
    kept = kept_tasks(task.stored["task"] for task in plan.tasks.values())
    return lambda trial: trial.case.critical or trial.case.task in kept


def _checked(plan: Plan, name: str, engine: str) -> BaseRig:
    """The task's rig, once its rules and every value that it varies or lists have proved valid."""
    task = plan.tasks[name]
    rig = make_rig(task, engine)
    key = task.scene.robot_key(next(iter(task.scene.all_robots)))
    samples: list[tuple[dict[str, Any], Place]] = [({}, task.scene_source.place(*key, "home"))]
    for varied, distribution in task.settings.vary.items():
        samples += [({varied: value}, task.source.place("vary", varied)) for value in distribution.extremes]
    samples += [(case.values, task.source.place("cases", index)) for index, case in enumerate(task.settings.cases)]
    samples += [(each.validate(ListedCase).values, each.place()) for owner, each in plan.saved if owner == name]
    worlds = [rig.stage.check_values(values, place) for values, place in samples]
    plan.notes += [f"{name}: {note}" for note in rig.caveats(worlds)]
    return rig


def _hire(job: TrialJob, workers: int | None, trials: int) -> Crew | Inline:
    """A policy from a file always gets a process of its own, so that it can neither crash nor block the run."""
    is_cheap = isinstance(job.policy.policy, str) and not job.policy.is_users_file
    size = min(workers or cores(), max(1, trials // _TRIALS_A_WORKER) if is_cheap and not workers else trials)
    if size > 1 or job.policy.is_users_file or threading.current_thread() is not threading.main_thread():
        try:
            return Crew(job, size, job.timeout)
        except CannotTravel:
            job.threads = size
    return Inline(job)


def _check_same(earlier: Experiment, plan: Plan, provenance: dict[str, Any]) -> None:
    manifest = earlier.manifest
    differences = {
        "the policy, its arguments or a file that they name": manifest["policy"]["hash"]
        != provenance["policy"]["hash"],
        "the engine or its version": manifest["engine"] != provenance["engine"],
        "a task, scene or rule": manifest["task_hashes"] != {name: task.hash for name, task in plan.tasks.items()},
        "the cases, repeats, split or seed": [each.trial for each in earlier.verdicts] != plan.trials,
    }
    if changed := [what for what, differs in differences.items() if differs]:
        cause = (
            f"cannot resume, because {changed[0]} changed. Repeat the first command exactly, or choose another --out."
        )
        raise InputError(cause, Place(str(earlier.path)))


def _unfinished(journal: Journal, plan: Plan) -> list[Trial]:
    """The trials still to run, after grading any episode that was written just before the run was cut off."""
    journal.mend()
    experiment = Experiment(journal.path)
    grader, trials = RegradeJob(plan.tasks, journal.path), []
    for verdict in experiment.verdicts:
        if verdict.end == End.NOT_RUN and experiment.episode_file(verdict).exists():
            journal.add(verdict := grader.regrade(verdict))
        is_lost = verdict.state_hash and not experiment.episode_file(verdict).exists()
        if is_lost or verdict.end in (End.NOT_RUN, End.HARNESS_ERROR):
            trials.append(verdict.trial)
    return trials
