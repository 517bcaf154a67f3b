"""The job that a worker does in a run: simulate trials, grade them, and write their episodes."""

from __future__ import annotations

import ctypes
import platform
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from embodied_evals.errors import InputError
from embodied_evals.grading.grader import grade_episode
from embodied_evals.policies.actors import Actor, ServedActor
from embodied_evals.policies.clock import Clock
from embodied_evals.policies.loading import PolicySource
from embodied_evals.recording.episode import End, read_episode, write_episode
from embodied_evals.recording.tables import episode_path
from embodied_evals.recording.verdict import Verdict
from embodied_evals.rollout.crew import Board
from embodied_evals.rollout.foreign import make_rig
from embodied_evals.rollout.loop import Loop
from embodied_evals.rollout.simulation import SimulatedWave
from embodied_evals.rollout.wave import BaseRig
from embodied_evals.spec.cases import Trial
from embodied_evals.spec.code import describe
from embodied_evals.spec.plan import HeadStart
from embodied_evals.spec.task import Task
from embodied_evals.version import __version__

_TRIM_EVERY = 200


class Ready(NamedTuple):
    """What a worker knows once it has loaded the policy."""

    identity: dict[str, Any]
    is_batched: bool
    capacity: int
    is_served: bool
    """Whether `capacity` is for all workers together."""


class Order(NamedTuple):
    """Trials of one task to run together, and where their episodes go."""

    trials: Sequence[Trial]
    folder: Path
    policy: dict[str, Any]


class Underway(NamedTuple):
    """How many trials' worth of work is done in trials that have not ended."""

    trials: float


@dataclass
class TrialJob:
    tasks: Mapping[str, Task]
    policy: PolicySource
    engine: str
    timeout: float
    head_start: HeadStart | None = None
    threads: int = 1

    def start(self, board: Board) -> Ready:
        self._clock = Clock(self.timeout, board)
        self._actor = self.policy.actor(self._clock)
        self._supervisors: dict[str, Actor] = {}
        self._current, self._untrimmed = "", 0
        for name, task in self.tasks.items():
            if supervisor := task.settings.supervisor:
                source = PolicySource.named_in(task.source.path, supervisor.policy, supervisor.args)
                try:
                    self._supervisors[name] = source.actor(self._clock)
                except InputError as error:
                    raise InputError(str(error), task.source.place("supervisor", "policy")) from None
            self._rig(name)
        capacity = min(actor.capacity for actor in (self._actor, *self._supervisors.values()))
        return Ready(self.policy.identity(), self._actor.is_batched, capacity, isinstance(self._actor, ServedActor))

    def work(self, order: Order) -> Iterator[Verdict | Underway]:
        """Gives no verdict for a trial that must be run again alone."""
        try:
            with self._clock.running():
                yield from self._run(order)
        except OSError:
            raise
        except Exception as error:
            self._current = ""
            if len(order.trials) == 1:
                yield Verdict(order.trials[0], End.HARNESS_ERROR, describe(error))
        self._untrimmed += len(order.trials)
        if self._untrimmed >= _TRIM_EVERY and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            # MuJoCo's large scratch buffers land at new places in glibc's heap, whose freed pages would add up.
            trim(0)
            self._untrimmed = 0

    def _run(self, order: Order) -> Iterator[Verdict | Underway]:
        name = order.trials[0].case.task
        rig = self._rig(name)
        wave = rig.wave(order.trials)
        if self.head_start:
            assert isinstance(wave, SimulatedWave)
            wave.take_up(read_episode(self.head_start.episode, pictures=False), self.head_start.steps)
        loop = Loop(wave, self._actor, self._supervisors.get(name), self.policy.wiring.latency)
        provenance = {"policy": order.policy, "embodied_evals": __version__, "platform": platform.machine()}
        next_word = 0.0
        for ended in loop.run():
            for slot in ended:
                if slot not in loop.to_repeat_alone:
                    episode, trace = wave.episode(slot, provenance, self._actor.sees_everything)
                    verdict = grade_episode(episode, trace)
                    episode.arrays.update(trace.terms)
                    write_episode(order.folder / episode_path(verdict.trial), episode)
                    yield verdict
            if time.monotonic() > next_word:
                next_word = time.monotonic() + 0.2
                yield Underway(len(wave.live) * wave.time / rig.stage.task.settings.time_limit)

    def _rig(self, name: str) -> BaseRig:
        if name != self._current:
            self._latest = make_rig(self.tasks[name], self.engine, self.threads)
            for actor in filter(None, (self._actor, self._supervisors.get(name))):
                actor.configure(self._latest.info)
            self._current = name
        return self._latest
