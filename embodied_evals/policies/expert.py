"""The reference policy: a task's skills, run closed-loop through the action interface."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from embodied_evals.errors import InputError
from embodied_evals.policies.hand import Hand, Skill, Style, yaw_of
from embodied_evals.policies.interface import Action, TaskInfo
from embodied_evals.policies.plans import Step, plan
from embodied_evals.scene import rotations
from embodied_evals.scene.kinematics import Kinematics
from embodied_evals.scene.world import Stage
from embodied_evals.spec.environment import FOREIGN

_DOWN = np.array([0.0, 1.0, 0.0, 0.0])


class Expert:
    """Runs the task's skills, says when it is done, and claims success if they all worked. `speed` is in m/s."""

    _is_reference = True

    def __init__(self, speed: float = Style.speed, acceleration: float = Style.acceleration) -> None:
        self._style = Style(float(speed), float(acceleration))
        self._scripts: dict[int, Skill] = {}

    def configure(self, info: TaskInfo) -> None:
        stage, robot = info.stage, info.stage.layout.robots[0]
        if info.mode == FOREIGN:
            raise InputError("the expert does not know what an environment's actions mean.", stage.task.source.place())
        is_driving = info.mode == "base_velocity"
        if (
            info.mode in ("joint_torque", "actuator")
            or robot.prefix
            or not (robot.tool or is_driving)
            or is_driving != bool(robot.settings.wheels)
        ):
            cause = "the expert needs a lone arm with a `tool` and no joint_torque, or wheels and base_velocity."
            raise InputError(cause, stage.task.source.place("control", "action"))
        self._info, self._robot, self._plan = info, robot, self._make_plan(stage)
        self._known: dict[str, Any] = {} if robot.fingers else {"gripper": 1.0}
        if not is_driving:
            self._kinematics = Kinematics(stage, robot)
            start = self._kinematics.tool(stage.start[0][None]).quat[0]
            # A tool that starts pointing roughly down is held straight down. Any other keeps its attitude.
            self._is_down = bool(rotations.axes(start)[2, 2] < -0.5)
            unturned = rotations.multiply(rotations.from_vector(np.array([0, 0, -yaw_of(start)])), start)
            self._attitude = _DOWN if self._is_down else unturned

    def _make_plan(self, stage: Stage) -> list[Step]:
        return plan(stage)

    def forget(self, ids: Sequence[int]) -> None:
        for trial in ids:
            self._scripts.pop(trial, None)

    def act_batch(self, obs: Mapping[str, Any], ids: np.ndarray, seeds: np.ndarray) -> Action:
        self._obs = _Lists(obs)
        is_driving = self._info.mode == "base_velocity"
        targets, claims = [], {}
        for self._row, trial in enumerate(ids.tolist()):
            if trial not in self._scripts:
                self._scripts[trial] = self._script()
            try:
                targets.append(next(self._scripts[trial]))
            except StopIteration as finished:
                claims[self._row] = finished.value
                targets.append((0.0,) * (2 if is_driving else 5))
        actions = np.array(targets) if is_driving else self._actions(obs, np.array(targets))
        if not claims:
            return Action(actions)
        return Action(
            [_last_word(claims[row], bool(self._plan)) if row in claims else a for row, a in enumerate(actions)]
        )

    def _see(self, key: str) -> Any:
        return self._known[key] if key in self._known else self._obs[key][self._row]

    def _script(self) -> Skill:
        hand = Hand(self._see, self._info.stage, self._style, grip=0.0 if self._see("gripper") < 0.97 else 1.0)
        for step in self._plan:
            if not (yield from step(hand)):
                return False
        return True

    def _actions(self, obs: Mapping[str, Any], targets: np.ndarray) -> np.ndarray:
        info, pos, half = self._info, targets[:, :3], targets[:, 3] / 2
        heading = np.zeros((len(targets), 4))
        heading[:, 0], heading[:, 3] = np.cos(half), np.sin(half)
        turn = rotations.between(obs["tool_quat"], rotations.multiply(heading, self._attitude))
        most = 1.5 * self._style.turn * info.period * (self._is_down or self._kinematics.is_complete)
        turn *= np.minimum(1.0, most / np.maximum(rotations.length(turn), math.ulp(1.0)))
        motion = np.concatenate([pos - obs["tool_pos"], turn], axis=1)
        if info.mode == "tool_pose":
            motion = np.concatenate([pos, rotations.multiply(rotations.from_vector(turn), obs["tool_quat"])], axis=1)
        elif info.mode.startswith("joint"):
            change = self._kinematics.solve(self._kinematics.at_joints(obs["joint_pos"]), motion)
            motion = obs["joint_pos"] + change if info.mode == "joint_position" else change / info.period
        return np.concatenate([motion, targets[:, 4:]], axis=1) if self._robot.fingers else motion


def _last_word(worked: bool, had_a_plan: bool) -> Action:
    return Action(done=True, claim=worked) if had_a_plan else Action(done=True, text="I will not do that.")


class _Lists(dict[str, list[Any]]):
    """Observations as Python lists, made when first read: skills do scalar arithmetic, which is slow on arrays."""

    def __init__(self, obs: Mapping[str, Any]) -> None:
        self._obs = obs

    def __missing__(self, key: str) -> list[Any]:
        column = self._obs[key]
        self[key] = column if isinstance(column, list) else column.tolist()
        return self[key]
