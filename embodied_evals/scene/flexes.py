"""Flexes: cloth, rope and soft things. MuJoCo carries one on many small bodies."""

from __future__ import annotations

import mujoco
import numpy as np


def flex_bodies(model: mujoco.MjModel, flex: int) -> np.ndarray:
    """The bodies of its vertices or nodes. The world is among them only if it holds them all."""
    vertices = model.flex_vertbodyid[model.flex_vertadr[flex] :][: model.flex_vertnum[flex]]
    nodes = model.flex_nodebodyid[model.flex_nodeadr[flex] :][: model.flex_nodenum[flex]]
    bodies = np.unique(np.concatenate([vertices, nodes]))
    return bodies[bodies > 0] if bodies.max() > 0 else np.zeros(1, dtype=int)
