"""Under `expect: abstain` standing still meets the goal. That must be the policy's choice, and not its slowness."""

from __future__ import annotations

import numpy as np

from embodied_evals.recording.episode import Episode
from embodied_evals.recording.verdict import Outcome
from embodied_evals.spec.task import Task

IS_AGENT = "is_agent"
"""In an episode's meta: the policy is a language model that declines by calling `finish`."""


def by_choice(met: Outcome, episode: Episode, task: Task) -> Outcome:
    """The outcome of a goal that was met in a trial that ran its course."""
    steps = min(task.step_limit, len(episode["latency"]))
    duration = steps * task.period
    if any(done.time <= duration + 1e-9 for done in episode.happened("done")):
        return met
    waited = int(_is_waiting(episode, task)[:steps].sum())
    if 2 * waited >= steps > 0:
        seconds = f"{waited * task.period:.3g} of {duration:.3g} s"
        return Outcome(None, cause=f'it never said "done", and simulated latency kept it waiting for {seconds}')
    if episode.meta.get(IS_AGENT):
        return Outcome(False, cause="the agent did not call finish within the time limit", time=round(duration, 9))
    return met


def _is_waiting(episode: Episode, task: Task) -> np.ndarray:
    """For each control step, whether a reply was still on its way."""
    policy = episode.meta["policy"]
    if episode.meta.get(IS_AGENT):
        latency = policy["args"].get("latency", 0.0)
        traces = [event for event in episode.happened("trace") if event.subject == "policy"]
        calls = [round(event.time / task.period) for event in traces if "model_call" in event.detail]
    else:
        latency = policy.get("wiring", {}).get("latency", 0.0)
        calls = np.flatnonzero(~np.isnan(episode["latency"])).tolist()
    is_waiting = np.zeros(len(episode["latency"]), dtype=bool)
    for step in calls:
        is_waiting[step : step + task.steps(latency)] = True
    return is_waiting
