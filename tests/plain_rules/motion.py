"""Where every body is at each of an episode's N samples, from `mj_kinematics`, and how far apart they are."""

import itertools

import mujoco
import numpy as np

from plain_rules.memo import remembered
from plain_rules.shapes import GEOM, Shape

FAR = 1000.0
WALL = 0.005
_POSES = ("xpos", "xmat", "geom_xpos", "geom_xmat", "site_xpos", "site_xmat")


class Motion:
    def __init__(self, things, dense):
        self.things = things
        self.model = things.model
        self.timestep = dense.timestep
        self.count = dense.qpos.shape[1]
        self._data = mujoco.MjData(self.model)
        poses = {name: [] for name in _POSES}
        for qpos in dense.qpos.T:
            self._data.qpos[:] = qpos
            mujoco.mj_kinematics(self.model, self._data)
            for name in _POSES:
                poses[name].append(getattr(self._data, name).copy())
        self._poses = {name: np.array(values) for name, values in poses.items()}

    def samples_in(self, seconds):
        return round(seconds / self.timestep)

    def frame(self, thing):
        """A thing's origin, shape (N, 3), and axes, shape (N, 3, 3). A robot's are those of its base."""
        if thing.kind == "tool":
            name = self.things.prefixes[thing.robot] + self.things.robots[thing.robot].tool.frame
            return self._pose("site_", self.model.site(name).id)
        return self._pose("", self.model.body(thing.bodies[0]).id)

    @remembered
    def centre(self, thing):
        """Shape (N, 3)."""
        return self.frame(thing)[0]

    @remembered
    def shapes(self, body):
        """Those that collide; of a zone, its one shape."""
        model = self.model
        geoms = np.flatnonzero(model.geom_bodyid == model.body(body).id)
        if body not in self.things.scene.zones:
            geoms = [geom for geom in geoms if model.geom_contype[geom] or model.geom_conaffinity[geom]]
        return [Shape(GEOM(model.geom_type[g]), model.geom_size[g], *self._pose("geom_", g), g) for g in geoms]

    def shapes_of(self, thing):
        return [shape for body in thing.bodies for shape in self.shapes(body)]

    def hollow(self, container):
        """The room within a container's walls, from its floor to its rim."""
        origin, axes = self.frame(container)
        outer = np.array(self.things.scene.objects[container.name].container)
        inner = outer - (2 * WALL, 2 * WALL, WALL)
        return Shape(GEOM.mjGEOM_BOX, inner / 2, origin + axes[:, :, 2] * WALL / 2, axes)

    @remembered
    def farthest_move(self, body, back, slack):
        """How far a body's fastest point has come in `back` samples. Metres, shape (N,)."""
        moves = [shape.farthest_move(back, slack) for shape in self.shapes(body)]
        return np.max([np.zeros(self.count), *moves], axis=0)

    def distance(self, one, other):
        """Between the surfaces of two bodies. Metres, shape (N,)."""
        return self._distance(*sorted((one, other)))

    def distance_from_point(self, point, body):
        gaps = [shape.gap(point[:, None])[:, 0] for shape in self.shapes(body)]
        return np.min([np.full(self.count, FAR), *gaps], axis=0)

    @remembered
    def passes_through(self, one, other):
        """Whether the middle of a shape of one body went right through the other, in the step before each sample."""
        crossed = np.zeros(self.count, bool)
        for first, second in itertools.product(self.shapes(one), self.shapes(other)):
            crossed |= first.is_crossed_by(second.pos) | second.is_crossed_by(first.pos)
        if crossed.any():
            is_apart = self.distance(one, other) > 0
            crossed &= is_apart & np.roll(is_apart, 1)
        return crossed

    @remembered
    def _distance(self, one, other):
        pairs = [(first.geom, second.geom) for first in self.shapes(one) for second in self.shapes(other)]
        distances = np.full(self.count, FAR)
        if not pairs:
            return distances
        model, data = self.model, self._data
        for sample in range(self.count):
            data.geom_xpos = self._poses["geom_xpos"][sample]
            data.geom_xmat = self._poses["geom_xmat"][sample]
            distances[sample] = min(mujoco.mj_geomDistance(model, data, *pair, FAR, None) for pair in pairs)
        return distances

    def _pose(self, prefix, index):
        return self._poses[prefix + "xpos"][:, index], self._poses[prefix + "xmat"][:, index].reshape(-1, 3, 3)
