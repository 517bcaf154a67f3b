"""How a robot stands at the start: on the ground that the task gives it, or as its own file has it."""

from __future__ import annotations

import mujoco
import numpy as np

from embodied_evals import words
from embodied_evals.scene.joints import ancestry
from embodied_evals.scene.layout import Layout, RobotLayout
from embodied_evals.scene.overlaps import OVERLAP, SLIGHT, Pair, overlaps
from embodied_evals.scene.repairs import Repair
from embodied_evals.spec.task import Task

_LIFTS = 4
"""Lifting a robot by its deepest overlap is tried so many times, since a deep one may hide a deeper."""


class Footing:
    def __init__(
        self, task: Task, layout: Layout, model: mujoco.MjModel, data: mujoco.MjData, qpos: np.ndarray
    ) -> None:
        self._scene, self._layout, self._model, self._data = task.scene, layout, model, data
        self.qpos = qpos.copy()
        self.repairs: list[Repair] = []
        self.written_overlaps: dict[Pair, float] = {}
        """Depths in metres."""
        is_posed = any(robot.home for robot in task.scene.all_robots.values())
        self.is_as_written = task.settings.control.action == "actuator" and not is_posed
        if task.scene.gymnasium:
            return
        for robot in layout.robots:
            if layout.body_names[robot.thing.body] in layout.loose:
                self._stand(robot)
        self._allow_written_overlaps(is_posed)

    def _stand(self, robot: RobotLayout) -> None:
        """Lift a free base out of the task's ground: a little, or all the way if nothing says how high it is."""
        height = self._layout.loose[self._layout.body_names[robot.thing.body]][0] + 2
        lifted = self.qpos.copy()
        for attempt in range(_LIFTS):
            if (depth := self._depth_in_ground(robot, lifted)) <= (0 if attempt else OVERLAP):
                break
            lifted[height] += depth
        rise = lifted[height] - self.qpos[height]
        is_free = self._depth_in_ground(robot, lifted) <= OVERLAP
        if rise and is_free and (rise <= SLIGHT or not robot.settings.pos[2]):
            self.qpos = lifted
            self.repairs.append(Repair(f"The robot would start in the ground, and is lifted by {rise * 1000:.1f} mm."))

    def _depth_in_ground(self, robot: RobotLayout, qpos: np.ndarray) -> float:
        model, root = self._model, self._model.body_rootid[robot.thing.body]
        depths = [0.0]
        for pair, depth in overlaps(model, self._data, qpos).items():
            others = [body for body in pair if model.body_rootid[body] != root]
            if len(others) == 1 and self._is_added(others[0]) and not model.body_weldid[others[0]]:
                depths.append(depth)
        return max(depths)

    def _allow_written_overlaps(self, is_posed: bool) -> None:
        """Plain MuJoCo starts from these, and so does a policy that was trained in it.

        A `home` makes the start the user's own, but for links that no joint of an arm moves apart, as in a gripper.
        """
        names = self._layout.body_names
        for pair, depth in overlaps(self._model, self._data, self.qpos).items():
            if is_posed and not self._is_within_a_hand(pair):
                continue
            robots = {
                self._layout.robot_with(names[body]).model_prefix for body in pair if names[body] in self._layout.links
            }
            is_one_file = len(robots) <= 1 and not any(map(self._is_added, pair))
            if depth > OVERLAP and is_one_file and (self.is_as_written or (robots and depth <= SLIGHT)):
                self.written_overlaps[pair] = depth
        if found := self.written_overlaps.items():
            listed = words.listed([f"{names[a]} and {names[b]} by {depth * 1000:.1f} mm" for (a, b), depth in found], 4)
            self.repairs.append(Repair(f"The model's own start has overlaps, which are kept and allowed: {listed}."))

    def _is_within_a_hand(self, pair: Pair) -> bool:
        first, second = (set(ancestry(self._model, body)) for body in pair)
        moved = {body for robot in self._layout.robots for body in self._model.jnt_bodyid[robot.arm.ids].tolist()}
        return bool(first & second) and moved.isdisjoint(first ^ second)

    def _is_added(self, body: int) -> bool:
        """Whether the task adds it, and not the robot's file."""
        top = self._layout.body_names[self._model.body_rootid[body]]
        return top in self._scene.objects or (top == "floor" and self._scene.floor is not None)
