"""The hollows of meshes and models, such as a bin or a drawer, found by casting rays at their shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import mujoco
import numpy as np

from embodied_evals.grading.distance import pose
from embodied_evals.grading.extents import UP, reach_along
from embodied_evals.grading.trace import Trace
from embodied_evals.scene.layout import Thing
from embodied_evals.scene.shapes import GEOM, is_solid

_SIDES = 4
"""A point is enclosed by what is on so many of its six sides. A drawer may have no back, and a sleeve no floor."""
_CELL = 0.001
"""Points that are so close together, in metres, share one set of rays."""
_OFF_GRID = 0.37
"""Round coordinates would lie on the edges of cells."""
_SKEW = np.array([0.00071, 0.00043, 0.00029])
"""Added to each ray's direction. A mesh's convex parts meet in planes along its axes, and a ray could slip between."""
_SHALLOW = 0.02
"""A hollow that is less deep, in metres, is a dish on which things lie."""


def may_be_hollow(trace: Trace, thing: Thing) -> bool:
    """Whether it is a mesh, a model or a part of one."""
    spec = trace.worlds[0].scene.things.get(thing.name)
    is_plain = spec.is_primitive if spec else thing.name == "floor"
    return not is_plain


def is_enclosed(trace: Trace, b: Thing, points: np.ndarray, where: np.ndarray) -> np.ndarray:
    """Whether `b` is around some world points, shape (3, N). It is false but at the samples of the mask `where`."""
    return _at_each_place(trace, b, points, where, _Rays.is_enclosed)


def is_over_hollow(trace: Trace, a: Thing, b: Thing, where: np.ndarray) -> np.ndarray:
    """Whether, below the underside of `a`, there is a hollow of `b` that is open at the top. Shape (N,)."""
    below = trace.centre(a) - UP * (reach_along(trace, a, -UP) + _SHALLOW)
    return _at_each_place(trace, b, below, where, _Rays.is_in_open_hollow)


def is_vessel(trace: Trace, b: Thing, where: np.ndarray) -> np.ndarray:
    """Whether its own middle is a hollow that is open at the top. Shape (N,)."""
    middle = trace.centre(b) - UP * np.maximum(_SHALLOW - reach_along(trace, b, UP), 0)
    return _at_each_place(trace, b, middle, where, _Rays.is_in_open_hollow)


def is_only_covered(trace: Trace, a: Thing, b: Thing, where: np.ndarray) -> np.ndarray:
    """Whether `b` is above `a` and not below it, as a desk or an upturned cup is. Shape (N,)."""
    return _at_each_place(
        trace, b, trace.centre(a), where, lambda rays: rays.hits(UP[:, 0]) and not rays.hits(-UP[:, 0])
    )


class _Rays:
    """From one point at one sample, at the shapes of one thing."""

    def __init__(self, trace: Trace, thing: Thing, sample: int, point: np.ndarray) -> None:
        self._model, self._data = pose(trace, sample)
        self._thing, self._point = thing, np.ascontiguousarray(point)

    def is_enclosed(self) -> bool:
        axes = self._data.xmat[self._thing.body].reshape(3, 3).T
        sides = sum(self.hits(sign * axis) for axis in axes for sign in (1, -1))
        return sides >= _SIDES and not self._is_in_material()

    def _is_in_material(self) -> bool:
        """A point in a wall has the wall on every side. Only from inside is a convex shape hit both ways."""
        model = self._model
        is_convex = is_solid(model) & ~np.isin(model.geom_type, (int(GEOM.mjGEOM_SDF), int(GEOM.mjGEOM_HFIELD)))
        convex = [geom for geom in self._thing.geoms if is_convex[geom]]
        return any(self.hits(UP[:, 0], [geom]) and self.hits(-UP[:, 0], [geom]) for geom in convex)

    def is_in_open_hollow(self) -> bool:
        """A lid that can be opened leaves it open."""
        pieces = self._model.body_weldid[self._model.geom_bodyid]
        rigid = [geom for geom in self._thing.geoms if pieces[geom] == self._model.body_weldid[self._thing.body]]
        return not self.hits(UP[:, 0], rigid) and self.is_enclosed()

    def hits(self, direction: np.ndarray, geoms: Sequence[int] | None = None) -> bool:
        """Any of the thing's shapes, or any of some of them."""
        geoms = self._thing.geoms if geoms is None else geoms
        skewed = direction + _SKEW
        return any(self._distance(geom, skewed) >= 0 for geom in geoms)

    def _distance(self, geom: int, direction: np.ndarray) -> float:
        """It is negative if the ray misses."""
        model, data, kind = self._model, self._data, GEOM(self._model.geom_type[geom])
        if kind == GEOM.mjGEOM_HFIELD:
            return mujoco.mj_rayHfield(model, data, geom, self._point, direction)
        if kind in (GEOM.mjGEOM_MESH, GEOM.mjGEOM_SDF):
            return mujoco.mj_rayMesh(model, data, geom, self._point, direction)
        pos, turn, size = data.geom_xpos[geom], data.geom_xmat[geom], model.geom_size[geom]
        return mujoco.mju_rayGeom(pos, turn, size, self._point, direction, kind)


def _at_each_place(
    trace: Trace, b: Thing, points: np.ndarray, where: np.ndarray, test: Callable[[_Rays], bool]
) -> np.ndarray:
    found, samples = np.zeros(trace.count, dtype=bool), np.flatnonzero(where)
    if len(samples):
        points = np.broadcast_to(points, (3, trace.count))
        cells = np.floor(trace.frames.local(b.body, points)[:, samples] / _CELL + _OFF_GRID)
        places = np.vstack([cells, samples // trace.frames.stretch])
        is_new = np.append(True, (places[:, 1:] != places[:, :-1]).any(0))
        answers = [test(_Rays(trace, b, sample, points[:, sample])) for sample in samples[is_new].tolist()]
        found[samples] = np.array(answers)[np.cumsum(is_new) - 1]
    return found
