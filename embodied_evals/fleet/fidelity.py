"""How far to trust a case: the simulation, driven as the episode was, set beside what the episode shows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from embodied_evals.fleet.starts import logged_commands
from embodied_evals.grading.grader import grade_episode
from embodied_evals.grading.log_trace import LogTrace
from embodied_evals.grading.trace import Trace
from embodied_evals.recording.episode import Episode
from embodied_evals.recording.streams import Streams
from embodied_evals.rollout.simulation import Rig, SimulatedWave
from embodied_evals.spec.cases import Case, Trial
from embodied_evals.spec.task import Task
from embodied_evals.stats.sampling import usual_step

JOINT_TOLERANCE, PLACE_TOLERANCE = 0.1, 0.02
_FASTEST, _SLOWEST = 100.0, 20.0
_LOOK = 0.2


class Departure(NamedTuple):
    """The largest differences over `seconds`: in radians for joints, and in metres for the tool and the objects."""

    engine: str
    driven_by: str
    seconds: float
    joints: float
    tool: float | None
    objects: dict[str, float]
    parts_at: float | None
    """When a joint is first 0.1 rad off, or the tool or an object 2 cm, if ever."""

    def __str__(self) -> str:
        places = {"the tool": self.tool, **self.objects}
        sizes = [
            f"joints by {self.joints:.3f} rad",
            *(f"{n} by {1000 * d:.1f} mm" for n, d in places.items() if d is not None),
        ]
        outcome = (
            "It keeps close throughout"
            if self.parts_at is None
            else f"It parts from the episode after {self.parts_at:.2f} s"
        )
        how = f"Driven by {self.driven_by} for {self.seconds:.2f} s on {self.engine}"
        return f"{how}, it departs at most: {', '.join(sizes)}. {outcome}."


def invalid_start(rig: Rig, values: dict[str, Any]) -> str:
    """Why a case would test nothing, if so."""
    wave = _drive(rig, values, np.full((rig.stage.task.steps(_LOOK), rig.info.size), np.nan))
    return grade_episode(*wave.episode(0, {}, True)).invalid


def departure(
    episode: Episode, trace: Trace, task: Task, values: dict[str, Any], span: tuple[float, float], engine: str
) -> Departure:
    """From the start that `values` give, over a `span` of the episode's seconds."""
    is_log = isinstance(trace, LogTrace)
    action, rate = task.settings.control.action, 1 / episode.meta["period"]
    has_commands = not is_log or "commands" in episode.meta["log"]["channels"]
    if is_log:
        action = episode.meta["log"]["action"] or "joint_position"
        rate = round(1 / usual_step(Streams(episode).read("commands")[0]), 3) if has_commands else rate
        rate = rate if action == "tool_delta" else min(max(rate, _SLOWEST), _FASTEST)
    steps = max(1, int((span[1] - span[0]) * rate + 1e-6))
    control = task.settings.control.model_copy(update={"action": action, "rate": rate})
    settings = task.settings.model_copy(update={"control": control, "time_limit": (steps + 1) / rate, "hold": 0.0})
    rig, times = Rig(replace(task, settings=settings), engine), span[0] + np.arange(steps + 1) / rate
    if is_log:
        actions = _logged_actions(episode, trace, rig, times)
    else:
        actions = episode["actions"][round(span[0] * rate) :][:steps]
    again = _drive(rig, values, actions).episode(0, {}, True)[1]
    ours = np.arange(0, again.count, rig.stage.task.substeps)
    theirs = np.searchsorted(trace.time, times[: len(ours)] - 1e-9).clip(0, trace.count - 1)
    known = (
        ~trace.blind[:, theirs] if isinstance(trace, LogTrace) else np.ones((len(trace.dense.qpos), len(ours)), bool)
    )
    layout = trace.layout
    arms = np.concatenate(
        [robot.arm.qpos for robot in layout.robots if not robot.settings.wheels] or [np.zeros(0, int)]
    )
    joints = (np.abs(again.dense.qpos[arms][:, ours] - trace.dense.qpos[arms][:, theirs]) * known[arms]).max(
        0, initial=0
    )

    def apart(name: str, rows: Any) -> np.ndarray:
        return np.linalg.norm(again.pos(name)[ours] - trace.pos(name)[theirs], axis=1) * known[rows].all(0)

    places = {name: apart(name, slice(at, at + 3)) for name, (at, _) in layout.loose.items() if known[at].any()}
    tools = [
        apart(robot.tool.name, robot.arm.qpos)
        for robot in layout.robots
        if robot.tool and known[robot.arm.qpos].any(1).all()
    ]
    is_off = (joints > JOINT_TOLERANCE) | (np.max([joints * 0, *tools, *places.values()], axis=0) > PLACE_TOLERANCE)
    return Departure(
        engine,
        "the logged commands" if has_commands else "the logged positions, for want of commands,",
        round((len(ours) - 1) / rate, 3),
        round(float(joints.max()), 4),
        round(float(np.max(tools)), 4) if tools else None,
        {name: round(float(distances.max()), 4) for name, distances in places.items()},
        round(int(is_off.argmax()) / rate, 3) if is_off.any() else None,
    )


def _logged_actions(episode: Episode, trace: Trace, rig: Rig, times: np.ndarray) -> np.ndarray:
    """NaN where the log does not say."""
    actions, layout = np.full((len(times) - 1, rig.info.size), np.nan), trace.layout
    reached = trace.dense.qpos[:, np.searchsorted(trace.time, times[1:]).clip(0, trace.count - 1)]
    for robot, span in zip(layout.robots, rig.info.spans, strict=True):
        commands = logged_commands(episode, robot, times[:-1] + 1e-6)
        by_name, opening = commands or (dict(zip(robot.arm.names, reached[robot.arm.qpos], strict=True)), np.nan)
        for index in range(span.start, span.stop):
            actions[:, index] = by_name.get(rig.info.names[index], np.nan)
        if robot.fingers:
            actions[:, span.stop - 1] = np.where(
                np.isnan(opening), robot.opening(reached[robot.gripper.qpos].T), opening
            )
    return actions


def _drive(rig: Rig, values: dict[str, Any], actions: np.ndarray) -> SimulatedWave:
    """One trial, without stops or delay. Where an action is NaN, the robot stays as it is."""
    rig.stops = []
    wave = rig.wave([Trial(Case(rig.stage.task.name, values))])
    wave.delays[:] = 0
    for action in actions[: rig.stage.task.step_limit]:
        if len(wave.live):
            wave.step(np.where(np.isnan(action), wave.still(), action))
    wave.cut_off()
    return wave
