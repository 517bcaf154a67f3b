"""A stored episode opened with its world and its verdict, to be shown or exported. No code of its own runs."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from embodied_evals.errors import InputError, Place
from embodied_evals.grading.grader import episode_trace, episode_world, grade_episode
from embodied_evals.grading.trace import Trace
from embodied_evals.recording.episode import Episode, read_episode
from embodied_evals.recording.experiment import MANIFEST, Experiment, home_of, stored_task
from embodied_evals.recording.sharing import episode_redactor, redacted_episode, redacted_verdict
from embodied_evals.recording.verdict import Verdict, trial_from
from embodied_evals.scene.world import Stage, World

NOT_GRADED = "this is not the episode that the experiment graded"


@dataclass(frozen=True)
class Recorded:
    path: Path
    episode: Episode
    world: World
    trace: Trace
    verdict: Verdict

    @property
    def has_scene(self) -> bool:
        """A log without a robot's model has nothing to draw."""
        return not self.episode.is_log or self.episode.meta["log"]["has_model"]

    def at(self, times: np.ndarray | float) -> np.ndarray:
        """The first sample at or after each time, or the last of all."""
        return np.searchsorted(self.trace.time, times - 1e-9).clip(0, self.trace.count - 1)

    def samples(self, rate: float, most: int) -> np.ndarray:
        """About `rate` samples a second and at most `most`, plus those at which rules broke and contacts peaked."""
        trace, contacts = self.trace, self.episode.contacts
        even = np.arange(0, trace.time[-1], max(trace.samples(1 / rate) * trace.dense.timestep, trace.time[-1] / most))
        even = trace.time if self.episode.is_log and trace.count <= most else even
        outcomes = self.verdict.rules.values()
        times = [time for each in outcomes if each.passed is False for time in (each.start, each.time) if time]
        edges = [*np.flatnonzero(contacts.onsets()).tolist(), len(contacts.sample)]
        peaks = np.array([a + contacts.load[a:b].argmax() for a, b in itertools.pairwise(edges)], dtype=int)
        hardest = peaks[np.argsort(-contacts.load[peaks])[: most // 10]]
        chosen = np.concatenate([self.at(np.append(even, times)), [0, trace.count - 1], contacts.sample[hardest]])
        return np.unique(chosen.clip(0, trace.count - 1))


class Shelf:
    """The episodes of one experiment. It compiles each task once."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self._stages: dict[str, Stage] = {}

    def open(self, verdict: Verdict) -> Recorded:
        path = self.experiment.episode_file(verdict)
        if not path.resolve().is_relative_to(self.experiment.path.resolve()):
            raise InputError("it is a link to a file outside the experiment.", Place(str(path)))
        episode, name = read_episode(path, pictures=False), verdict.key[0]
        if name not in self._stages:
            self._stages[name] = Stage(self.experiment.task(name))
        return _opened(path, episode, self._stages[name], verdict)


def open_episode(path: Path) -> Recorded:
    """In an experiment, the episode has that experiment's task and verdict, which a regrade may have changed."""
    episode, folder = read_episode(path, pictures=False), home_of(path)
    if (folder / MANIFEST).exists():
        experiment = Experiment(folder)
        verdict = experiment.verdict(trial_from(episode.meta))
        if verdict.state_hash:
            return _opened(path, episode, Stage(experiment.task(verdict.key[0])), verdict)
    return _opened(path, episode, Stage(stored_task(episode.meta.get("graded_by", episode.meta["definition"]), path)))


def _opened(path: Path, episode: Episode, stage: Stage, verdict: Verdict | None = None) -> Recorded:
    if verdict and episode.meta["state_hash"] != verdict.state_hash:
        raise InputError(NOT_GRADED + ".", Place(str(path)))
    if not episode.is_log and len(episode.dense.qpos) != stage.model.nq:
        raise InputError("its states do not fit the scene of its task.", Place(str(path)))
    redactor = episode_redactor(episode)
    episode, verdict = redacted_episode(episode, redactor), verdict and redacted_verdict(verdict, redactor)
    world = episode_world(episode, stage)
    trace = episode_trace(episode, world)
    return Recorded(path, episode, world, trace, verdict or grade_episode(episode, trace))
