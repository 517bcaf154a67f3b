"""The kinds of joint, and which joints a model ties to each other."""

from __future__ import annotations

import mujoco
import numpy as np

FREE = int(mujoco.mjtJoint.mjJNT_FREE)
BALL = int(mujoco.mjtJoint.mjJNT_BALL)
SLIDE = int(mujoco.mjtJoint.mjJNT_SLIDE)
HINGE = int(mujoco.mjtJoint.mjJNT_HINGE)


def hinges_and_slides(model: mujoco.MjModel) -> list[int]:
    return np.flatnonzero(model.jnt_type >= SLIDE).tolist()


def mimics(model: mujoco.MjModel) -> list[tuple[int, int]]:
    """Each follower with its leader, as joint equalities and a URDF's mimic joints give them."""
    is_coupling = (model.eq_type == mujoco.mjtEq.mjEQ_JOINT.value) & (model.eq_obj2id >= 0)
    return list(zip(model.eq_obj1id[is_coupling].tolist(), model.eq_obj2id[is_coupling].tolist(), strict=True))


def joints_of(model: mujoco.MjModel, body: int) -> range:
    first = model.body_jntadr[body]
    return range(first, first + model.body_jntnum[body])


def ancestry(model: mujoco.MjModel, body: int) -> list[int]:
    """A body, and then each that carries it, up to the one below the world."""
    bodies = []
    while body:
        bodies.append(int(body))
        body = model.body_parentid[body]
    return bodies


def is_floating(model: mujoco.MjModel, root: int) -> bool:
    return any(model.jnt_type[joint] == FREE for joint in joints_of(model, root))
