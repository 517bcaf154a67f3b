"""Bounds on the shapes of a compiled model, worked out when first needed."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import mujoco
import numpy as np

from embodied_evals.scene.joints import BALL, FREE, HINGE, SLIDE
from embodied_evals.scene.outlines import outline
from embodied_evals.scene.rotations import axes
from embodied_evals.scene.shapes import GEOM, is_solid


class Geometry:
    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model
        self.chains: dict[int, Any] = {}
        """What `Frames` has worked out of each body's way from its parent."""
        self._boxes: dict[int, np.ndarray] = {}
        self._placements: dict[int, np.ndarray] = {}
        self._outlines: dict[int, np.ndarray] = {}

    def placement(self, body: int) -> np.ndarray:
        """The axes and origin of a body in its parent, shape (4, 3)."""
        if body not in self._placements:
            turn = np.empty(9)
            mujoco.mju_quat2Mat(turn, self.model.body_quat[body])
            self._placements[body] = np.concatenate([turn.reshape(3, 3).T, self.model.body_pos[body, None]])
        return self._placements[body]

    def box(self, body: int) -> np.ndarray:
        """Centre and half lengths of a box along the body's axes, around it and what is rigidly part of it. (2, 3)."""
        if body not in self._boxes:
            model = self.model
            geoms = slice(model.body_geomadr[body], model.body_geomadr[body] + model.body_geomnum[body])
            turn, bounds = axes(model.geom_quat[geoms].T), model.geom_aabb[geoms]
            centres = list(model.geom_pos[geoms] + np.einsum("ijg,gi->gj", turn, bounds[:, :3]))
            halves = list(np.einsum("ijg,gi->gj", np.abs(turn), bounds[:, 3:]))
            # A mesh has the axes of its inertia, and a box along those may stand far out of it.
            for index in np.flatnonzero(model.geom_type[geoms] == int(GEOM.mjGEOM_MESH)).tolist():
                centres[index], halves[index] = _mesh_box(model, geoms.start + index)
            for child in np.flatnonzero((model.body_parentid == body) & (model.body_jntnum == 0)).tolist():
                (centre, half), place = self.box(child), self.placement(child)
                centres.append(place[3] + centre @ place[:3])
                halves.append(half @ np.abs(place[:3]))
            low, high = (
                (np.subtract(centres, halves).min(0), np.add(centres, halves).max(0)) if centres else np.zeros((2, 3))
            )
            self._boxes[body] = np.array([(low + high) / 2, (high - low) / 2])
        return self._boxes[body]

    def radius(self, body: int) -> float:
        """At most how far any point of the body is from its origin."""
        (x, y, z), (dx, dy, dz) = self.box(body).tolist()
        return math.hypot(abs(x) + dx, abs(y) + dy, abs(z) + dz)

    def outline(self, body: int) -> np.ndarray:
        """The outermost points of a body in its own frame, shape (K, 3). Without a shape, that is its origin."""
        if body not in self._outlines:
            is_own = self.model.geom_bodyid == body
            geoms = np.flatnonzero(is_own & is_solid(self.model)).tolist() or np.flatnonzero(is_own).tolist()
            self._outlines[body] = outline(self.model, geoms) if geoms else np.zeros((1, 3))
        return self._outlines[body]

    @cached_property
    def geom_half_thickness(self) -> np.ndarray:
        """Half of each geom's shortest side, in metres, shape (geoms,). It is huge for a plane."""
        return self.model.geom_aabb[:, 3:].min(1)

    @cached_property
    def half_thickness(self) -> np.ndarray:
        """That of each body's thinnest solid geom, shape (bodies,). It is infinite for a body that has none."""
        halves, solid = np.full(self.model.nbody, np.inf), is_solid(self.model)
        np.minimum.at(halves, self.model.geom_bodyid[solid], self.geom_half_thickness[solid])
        return halves

    @cached_property
    def levers(self) -> np.ndarray:
        """At most how far any point of each body moves for a unit of each coordinate, shape (bodies, nq)."""
        model = self.model
        levers = np.zeros((model.nbody, model.nq))
        for body in np.flatnonzero(model.body_weldid).tolist():
            arm, link = self.radius(body), body
            while link:
                for joint in reversed(
                    range(model.body_jntadr[link], model.body_jntadr[link] + model.body_jntnum[link])
                ):
                    at, kind = model.jnt_qposadr[joint], model.jnt_type[joint]
                    arm += 2 * math.hypot(*model.jnt_pos[joint])
                    if kind == SLIDE:
                        levers[body, at] = 1.0
                        arm += 2 * np.abs(model.jnt_range[joint]).max() if model.jnt_limited[joint] else 1e3
                    else:
                        # A quaternion changes by half the angle.
                        row = {HINGE: [arm], BALL: [2 * arm] * 4, FREE: [1.0] * 3 + [2 * arm] * 4}[kind]
                        levers[body, at : at + len(row)] = row
                arm, link = arm + math.hypot(*model.body_pos[link]), model.body_parentid[link]
        return levers


def _mesh_box(model: mujoco.MjModel, geom: int) -> tuple[np.ndarray, np.ndarray]:
    """Centre and half lengths, along the axes of the geom's body."""
    mesh = model.geom_dataid[geom]
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    points = model.geom_pos[geom] + vertices @ axes(model.geom_quat[geom])
    return (points.min(0) + points.max(0)) / 2, np.ptp(points, axis=0) / 2
