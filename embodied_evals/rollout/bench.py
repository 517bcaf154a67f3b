"""A policy made ready for a plan's tasks, with the experiment that its trials go into."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from embodied_evals.errors import InputError, Interrupted, Place
from embodied_evals.policies.loading import PolicySource
from embodied_evals.recording.episode import End
from embodied_evals.recording.experiment import Experiment
from embodied_evals.recording.journal import Journal, default_folder, new_folder
from embodied_evals.recording.verdict import Verdict
from embodied_evals.rollout.cluster import Cluster
from embodied_evals.rollout.crew import CannotTravel, Crew, Inline, Progress, Workers, cores
from embodied_evals.rollout.foreign import make_rig
from embodied_evals.rollout.regrade import RegradeJob
from embodied_evals.rollout.schedule import Schedule
from embodied_evals.rollout.trials import TrialJob
from embodied_evals.rollout.wave import BaseRig
from embodied_evals.spec.cases import Trial
from embodied_evals.spec.code import import_code
from embodied_evals.spec.files import ListedCase
from embodied_evals.spec.plan import Plan

_TRIALS_A_WORKER = 8
_UNSEEDED = "The policy cannot be seeded, so another run may differ. Its episodes still replay exactly."


@dataclass(frozen=True, kw_only=True)
class Setup:
    """How trials run. `run`, `sweep` and `stress` take these as keywords. Making one imports the plugins."""

    engine: str = "mujoco"
    workers: int | None = None
    """The number of processes, all cores by default. It changes no result."""
    batch_size: int | None = None
    """The most trials that a worker runs together. It changes no result."""
    policy_args: Mapping[str, Any] | None = None
    policy_timeout: float = 30.0
    """Seconds, for one call."""
    python: str | None = None
    """Another interpreter for the policy to run in."""
    latency: float | None = None
    """Seconds that the world runs on at each call of the policy."""
    plugins: Iterable[str | Path] = ()
    ray: str | None = None
    """The address of a Ray cluster to run on."""
    gpus: float = 0.0
    """How many GPUs each worker on the cluster gets. It may be a fraction."""
    progress: Progress | None = None

    def __post_init__(self) -> None:
        limited = {"workers": self.workers, "batch size": self.batch_size, "policy time-out": self.policy_timeout}
        for name, value in limited.items():
            if value is not None and not value > 0:
                raise InputError(f"the {name} must be more than 0, got {value}.")
        if self.gpus and not (self.ray and (0 < self.gpus < 1 or (self.gpus > 0 and self.gpus % 1 == 0))):
            raise InputError("--gpus goes with --ray, and is a fraction of one GPU or a whole number of them.")
        for plugin in self.plugins:
            import_code(plugin, "plugin")

    def source(self, policy: Any) -> PolicySource:
        if isinstance(policy, PolicySource):
            return policy
        return PolicySource.of(policy, self.policy_args, python=self.python, latency=self.latency)


class Bench:
    """Call `create` or `reopen`, then `run` as often as need be. `expected` is the number of trials, if not the plan's.

    After Ctrl-C, leaving the `with` block saves what had finished and raises `Interrupted`.
    """

    def __init__(self, plan: Plan, policy: Any, setup: Setup, expected: int | None = None) -> None:
        self._plan, self._setup, self._expected = plan, setup, expected or len(plan.trials)
        self._widths, simulators = {}, []
        for name in plan.tasks:
            rig = _checked(plan, name, setup.engine)
            self._widths[name] = rig.width(setup.batch_size)
            simulators.append(rig.simulator)
        self._job = TrialJob(plan.tasks, setup.source(policy), setup.engine, setup.policy_timeout, plan.head_start)
        self._stack = contextlib.ExitStack()
        self._crew = _hire(self._job, setup, self._expected)
        self._stack.push(self._crew.__exit__)
        self._schedule: Schedule | None = None
        self.provenance = {
            "policy": self._crew.greeting.identity,
            "engine": {key: ", ".join(sorted({each[key] for each in simulators})) for key in ("name", "version")},
            "notes": plan.notes + [_UNSEEDED] * ("repeatable" in self._crew.greeting.identity),
        }

    def create(self, out: Path | None, word: str = "", **provenance: Any) -> None:
        """A new experiment of the plan's trials. `word` goes into the default folder's name."""
        default = default_folder(*filter(None, [word, next(iter(self._plan.tasks)), self._job.policy.name]))
        self._open(new_folder(out, default))
        self.journal.create(self._plan.tasks, self._plan.trials, self.provenance | provenance)

    def reopen(self, path: Path) -> list[Trial]:
        """Returns the trials that are still to run."""
        self._open(path)
        trials = self._unfinished()
        assert self._schedule
        self._schedule.total = len(trials)
        return trials

    def run(self, trials: Sequence[Trial]) -> None:
        for _ in self._verdicts(trials):
            pass

    def extend(self, trials: Sequence[Trial]) -> list[Verdict]:
        """Run trials that were not planned. Their verdicts come in the same order."""
        self.journal.plan(trials)
        found = {verdict.key: verdict for verdict in self._verdicts(trials)}
        return [found[trial.key] for trial in trials]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, *_: object) -> None:
        with self._stack:
            if kind is KeyboardInterrupt and self._schedule:
                self._crew.__exit__()
                self._unfinished()
                raise Interrupted(self.journal.path) from None

    def _open(self, path: Path) -> None:
        self.journal = self._stack.enter_context(Journal(path))
        self._schedule = Schedule(self._crew, self._expected, self._widths, path.resolve(), self._setup.policy_timeout)

    def _verdicts(self, trials: Sequence[Trial]) -> Iterator[Verdict]:
        assert self._schedule
        progress = self._setup.progress or (lambda done, total: None)
        with contextlib.closing(self._schedule.run(trials, progress)) as verdicts:
            for verdict in verdicts:
                self.journal.add(verdict)
                yield verdict

    def _unfinished(self) -> list[Trial]:
        """The trials still to run, after grading any episode that was written just before the run was cut off."""
        self.journal.mend()
        experiment = Experiment(self.journal.path)
        grader, trials = RegradeJob(self._plan.tasks, self.journal.path), []
        for verdict in experiment.stream():
            if verdict.end == End.NOT_RUN and experiment.episode_file(verdict).exists():
                self.journal.add(verdict := grader.regrade(verdict))
            is_lost = verdict.state_hash and not experiment.episode_file(verdict).exists()
            if is_lost or verdict.end in (End.NOT_RUN, End.HARNESS_ERROR):
                trials.append(verdict.trial)
        return trials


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


def _hire(job: TrialJob, setup: Setup, trials: int) -> Workers:
    """A policy from a file always gets a process of its own, so that it can neither crash nor block the run."""
    workers = setup.workers
    if setup.ray:
        return Cluster(job, setup.ray, workers, max(1, trials // _TRIALS_A_WORKER), setup.gpus)
    is_cheap = isinstance(job.policy.policy, str) and not job.policy.is_users_file
    size = min(workers or cores(), max(1, trials // _TRIALS_A_WORKER) if is_cheap and not workers else trials)
    if size > 1 or job.policy.is_users_file or threading.current_thread() is not threading.main_thread():
        try:
            return Crew(job, size, job.timeout)
        except CannotTravel:
            job.threads = size
    return Inline(job)
