"""Whether an episode met its task's goal, by the policy's own doing, and how far it got."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from embodied_evals.grading.ask import Ask
from embodied_evals.grading.ending import planned_end
from embodied_evals.grading.evaluate import evaluate
from embodied_evals.grading.outcome import judge_from_start, judge_window, worst
from embodied_evals.grading.trace import Trace
from embodied_evals.recording.episode import Episode
from embodied_evals.recording.verdict import Outcome
from embodied_evals.spec.formula import (
    Formula,
    Temporal,
    at_one_moment,
    conjuncts,
    from_time_zero,
    is_about_now,
)


class GoalResult(NamedTuple):
    outcome: Outcome
    met_from: float
    """The time from which it was met, in seconds, if it was."""
    to_do: list[Formula]
    """The parts of the goal that did not hold at the start."""

    @property
    def held_at_start(self) -> bool:
        return not self.to_do


def judge_goal(episode: Episode, trace: Trace) -> GoalResult:
    task, end = trace.frames.stage.task, planned_end(episode, trace.worlds[0])
    start, stop = _last_hold(trace, end)
    parts = [part for rule in task.goal for part in conjuncts(rule.formula)]
    outcomes, met_from, to_do = [], [0], []
    for part in parts:
        still = at_one_moment(part)
        if is_about_now(part):
            margin = evaluate(from_time_zero(part), trace, Ask(-1, min(start, stop - 1)))
            outcomes.append(judge_window(margin, trace, start, stop, end <= trace.time[-1] + 1e-9))
            met_from += (np.flatnonzero(margin.low[:stop] < 0)[-1:] + 1).tolist()
        else:
            outcomes.append(judge_from_start(part, trace))
            if isinstance(part, Temporal) and part.operator != "always":
                met_from.append(int((evaluate(part.parts[-1], trace, Ask()).low > 0).argmax()))
        if (margin if still == part else evaluate(still, trace, Ask())).low[0] < 0:
            to_do.append(part)
    outcome, first_met = worst(outcomes), min(max(met_from), trace.count - 1)
    if outcome.passed and not episode.is_log:
        doubt = _supervisor_was_blind(trace) or _servo_did_it(episode, trace, parts)
        outcome = Outcome(None, cause=doubt) if doubt else outcome
    return GoalResult(outcome, round(float(trace.time[first_met]), 9), to_do)


def milestones_reached(trace: Trace) -> int:
    """How many were reached, each at or after the one before."""
    milestones, since = trace.frames.stage.task.milestones, 0
    for count, milestone in enumerate(milestones):
        reached = evaluate(from_time_zero(milestone.formula), trace, Ask()).low[since:] > 0
        if not reached.any():
            return count
        since += int(reached.argmax())
    return len(milestones)


def _last_hold(trace: Trace, end: float) -> tuple[int, int]:
    """The start and stop of the samples in the task's `hold` seconds up to a time."""
    hold = trace.frames.stage.task.settings.hold
    start, stop = np.searchsorted(trace.time, (end - hold - 1e-9, end + 1e-9)).tolist()
    return start, stop


def _supervisor_was_blind(trace: Trace) -> str | None:
    """A supervisor that cannot tell whether to take over does not, so the trial might have gone otherwise."""
    if not (takeover := trace.frames.stage.task.takeover):
        return None
    margin = evaluate(takeover[0].formula, trace, Ask(negated=True))
    is_unknown = (margin.low < 0) & (margin.high > 0)
    if not is_unknown.any():
        return None
    return f"the supervisor could not tell whether to take over: {margin.explain(int(is_unknown.argmax()), True).text}"


def _servo_did_it(episode: Episode, trace: Trace, parts: list[Formula]) -> str | None:
    """After "done" a servo holds the robot. Where the policy gives torques, holding it was the policy's job."""
    settings = trace.frames.stage.task.settings
    if settings.control.action != "joint_torque":
        return None
    for done in episode.happened("done"):
        if any(push.at + push.duration > done.time for push in trace.worlds[0].pushes.values()):
            return 'it said "done" before a push was over, so a servo and not its torques met the push'
        if done.time < settings.hold or not all(_was_met_by(done.time, part, trace) for part in parts):
            return f'it said "done" before its own torques had held the goal for {settings.hold:g} s'
    return None


def _was_met_by(time: float, part: Formula, trace: Trace) -> bool:
    """Of a part of the goal that is met in the end: whether it was by then."""
    start, stop = _last_hold(trace, time)
    if isinstance(part, Temporal) and part.operator in ("eventually", "until"):
        return bool((evaluate(part.parts[-1], trace, Ask()).low[:stop] > 0).any())
    return bool((evaluate(from_time_zero(part), trace, Ask()).low[start:stop] > 0).all())
