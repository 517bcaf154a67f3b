"""The geometry of one primitive shape as it moves. Arrays have a row for each of the N samples."""

import itertools
from dataclasses import dataclass

import mujoco
import numpy as np

GEOM = mujoco.mjtGeom
ROUND_SLACK = 0.06
"""The manual lets a round shape's points lie this share of its radius beyond its surface."""
_ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)


@dataclass(frozen=True)
class Shape:
    """`size` is MuJoCo's, `pos` has shape (N, 3), and `axes` (N, 3, 3)."""

    kind: mujoco.mjtGeom
    size: np.ndarray
    pos: np.ndarray
    axes: np.ndarray
    geom: int = -1

    def balls(self, slack=0.0):
        """The shape as the convex hull of K equal balls: their centres, shape (N, K, 3), and their radius."""
        radius, half_length = self.size[0] * (1 + slack), self.size[1]
        if self.kind == GEOM.mjGEOM_SPHERE:
            return self._placed([(0, 0, 0)]), radius
        if self.kind == GEOM.mjGEOM_CAPSULE:
            return self._placed([(0, 0, half_length), (0, 0, -half_length)]), radius
        if self.kind == GEOM.mjGEOM_CYLINDER:
            rim = radius * np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)
            return self._placed([(x, y, z) for x, y in rim for z in (half_length, -half_length)]), 0.0
        if self.kind == GEOM.mjGEOM_PLANE:
            return self._placed([(0, 0, 0)]), 0.0
        return self._placed(self.size * list(itertools.product((-1, 1), repeat=3))), 0.0

    def fastest_step(self, slack):
        """How far its fastest point moves in each physics step. Metres, shape (N - 1,)."""
        centres, radius = self.balls(slack)
        moves = np.diff(centres, axis=0)
        turn = _turn(self.axes[:-1], self.axes[1:])[:, None]
        angle = np.linalg.norm(turn, axis=2)
        # Turning adds to a ball's move only across the axis of the turn.
        along = (moves * turn).sum(axis=2) / np.maximum(angle, 1e-30)
        across = np.sqrt(np.maximum((moves**2).sum(axis=2) - along**2, 0))
        return np.hypot(along, across + angle * radius).max(axis=1)

    def local(self, points):
        """Points of shape (N, K, 3), in the shape's own frame."""
        return (points - self.pos[:, None]) @ self.axes

    def gap(self, points):
        """From its surface to points of shape (N, K, 3), negative within. Metres, shape (N, K)."""
        local = self.local(points)
        from_axis, height = np.hypot(local[..., 0], local[..., 1]), abs(local[..., 2])
        if self.kind == GEOM.mjGEOM_PLANE:
            return local[..., 2]
        if self.kind == GEOM.mjGEOM_SPHERE:
            return np.hypot(from_axis, height) - self.size[0]
        if self.kind == GEOM.mjGEOM_CAPSULE:
            return np.hypot(from_axis, np.maximum(height - self.size[1], 0)) - self.size[0]
        if self.kind == GEOM.mjGEOM_CYLINDER:
            beyond = np.stack([from_axis, height], axis=-1) - self.size[:2]
        else:
            beyond = abs(local) - self.size
        return np.linalg.norm(np.maximum(beyond, 0), axis=-1) + np.minimum(beyond.max(axis=-1), 0)

    def contains(self, point):
        return self.gap(point[:, None])[:, 0] < 0

    def is_crossed_by(self, point):
        """Whether a point, shape (N, 3), went in and out again during the step that ends at each sample."""
        local = self.local(point[:, None])[:, 0]
        gap = self.gap(point[:, None])[:, 0]
        steps = np.diff(local, axis=0)
        is_in_reach = (gap[:-1] > 0) & (gap[1:] > 0) & (gap[:-1] + gap[1:] < np.linalg.norm(steps, axis=1))
        crossed = np.zeros(len(point), bool)
        for before in np.flatnonzero(is_in_reach):
            crossed[before + 1] = 0 <= self._ray(local[before], steps[before]) <= 1
        return crossed

    def is_under(self, point):
        """Whether a plumb line from a point, shape (N, 3), meets the shape."""
        local = self.local(point[:, None])[:, 0]
        down = -self.axes[:, 2]
        return np.array([self._ray(start, way) >= 0 for start, way in zip(local, down, strict=True)])

    def _ray(self, start, way):
        return mujoco.mju_rayGeom(np.zeros(3), np.eye(3).ravel(), self.size, start, way, self.kind)

    def _placed(self, points):
        return self.pos[:, None] + np.asarray(points, float) @ self.axes.transpose(0, 2, 1)


def _turn(before, after):
    """The axis of the turn between two orientations, as long as the move that it gives a point 1 m from the axis."""
    turn = after @ before.transpose(0, 2, 1)
    skew = (turn - turn.transpose(0, 2, 1))[:, [2, 0, 1], [1, 2, 0]]
    chord = np.linalg.norm(after - before, axis=(1, 2)) / np.sqrt(2)
    return skew * (chord / np.maximum(np.linalg.norm(skew, axis=1), 1e-30))[:, None]
