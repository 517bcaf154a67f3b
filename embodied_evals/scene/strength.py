"""A start that a robot's motors can hold. A real arm often has springs that its URDF leaves out."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import mujoco
import numpy as np

from embodied_evals import words
from embodied_evals.scene.actuators import Range
from embodied_evals.scene.overlaps import overlaps
from embodied_evals.scene.repairs import Repair
from embodied_evals.scene.starts import with_joints

_EASY = 0.9
"""The share of a motor's torque that holding the new start may take."""
_TRIES = 41
"""How many positions of each joint are tried."""


def within_strength(
    model: mujoco.MjModel, qpos: np.ndarray, limits: Mapping[int, Range], driven: Collection[int]
) -> tuple[np.ndarray, list[Repair]]:
    """Each joint that is too weak for `qpos` is turned as little as lets it hold, without a new collision."""
    data, moved, too_weak = mujoco.MjData(model), [], []
    for joint, (low, high) in limits.items():
        if low <= _holding_torque(model, data, qpos, joint) <= high:
            continue
        at, touching = model.jnt_qposadr[joint], overlaps(model, data, qpos, is_soft=False).keys()
        first, last = model.jnt_range[joint] if model.jnt_limited[joint] else (-np.pi, np.pi)
        for position in sorted(np.linspace(first, last, _TRIES)[1:-1], key=lambda each: abs(each - qpos[at])):
            pose = with_joints(model, qpos, {joint: position}, driven, mends=False)
            is_held = _EASY * low <= _holding_torque(model, data, pose, joint) <= _EASY * high
            if is_held and overlaps(model, data, pose, is_soft=False).keys() <= touching:
                qpos = pose
                moved.append(f"{model.joint(joint).name} at {position:.3g}")
                break
        else:
            too_weak.append(model.joint(joint).name)
    repairs = []
    if moved:
        repairs.append(
            Repair(f"The motors cannot hold the model's own start, so it starts with {words.listed(moved)}.")
        )
    if too_weak:
        advice = "Give the robot another `home`, or a `max_torque`."
        repairs.append(
            Repair(f"The effort limit of {words.listed(too_weak)} is too low to hold the robot up. {advice}")
        )
    return qpos, repairs


def _holding_torque(model: mujoco.MjModel, data: mujoco.MjData, qpos: np.ndarray, joint: int) -> float:
    data.qpos = qpos
    for compute in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel):
        compute(model, data)
    torques = np.empty(model.nv)
    mujoco.mj_rne(model, data, 0, torques)
    return float(torques[model.jnt_dofadr[joint]])
