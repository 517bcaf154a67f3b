"""Where every body is at each of an episode's N samples, from `mj_kinematics`, and how far apart they are."""

import itertools

import mujoco
import numpy as np

from plain_rules.memo import remembered
from plain_rules.shapes import GEOM, ROUND_SLACK, Shape

FAR = 1000.0
WALL = 0.005
SLIDING_SPEED = 0.1
LONG_STEP = 0.005
"""In a physics step longer than this, in metres, poses between the samples are looked at too."""
SLACKS = (0.0, ROUND_SLACK)
SUBSTEPS = 64
_POSES = ("xpos", "xmat", "geom_xpos", "geom_xmat", "site_xpos", "site_xmat")


class Motion:
    def __init__(self, things, recording):
        self.things = things
        self.recording = recording
        self.model = things.model
        self.count = recording.count
        self._data = mujoco.MjData(self.model)
        poses = {name: [] for name in _POSES}
        for qpos in recording.qpos:
            self._data.qpos[:] = qpos
            mujoco.mj_kinematics(self.model, self._data)
            for name in _POSES:
                poses[name].append(getattr(self._data, name).copy())
        self._poses = {name: np.array(values) for name, values in poses.items()}

    def frame(self, thing):
        """A thing's origin, shape (N, 3), and axes, shape (N, 3, 3). A robot's are those of its base."""
        if thing.kind == "tool":
            name = self.things.prefixes[thing.robot] + self.things.robots[thing.robot].tool.frame
            return self._pose("site_", self.model.site(name).id)
        return self._pose("", self.model.body(thing.bodies[0]).id)

    def position(self, thing):
        """Shape (N, 3). Of a link or a whole person, it is the origin."""
        is_framed = thing.kind == "link" or (thing.kind == "person" and len(thing.bodies) > 1)
        return self.frame(thing)[0] if is_framed else self.centre(thing)

    @remembered
    def centre(self, thing):
        """The middle of the box, along its own axes, around its shapes and those fixed to it. Shape (N, 3)."""
        origin, axes = self.frame(thing)
        if thing.kind not in ("link", "person"):
            return origin
        model, corners = self.model, []
        for body in self.things.rigidly_below(thing.bodies[0]):
            for geom in np.flatnonzero(model.geom_bodyid == model.body(body).id):
                pos, turn = (each[0] for each in self._pose("geom_", geom))
                box = model.geom_aabb[geom, :3] + model.geom_aabb[geom, 3:] * list(itertools.product((-1, 1), repeat=3))
                corners += list((pos + box @ turn.T - origin[0]) @ axes[0])
        return origin + axes @ (np.min(corners, axis=0) + np.max(corners, axis=0)) / 2

    @remembered
    def shapes(self, body):
        """Those that collide; of a zone, its one shape."""
        model = self.model
        geoms = np.flatnonzero(model.geom_bodyid == model.body(body).id)
        if body not in self.things.scene.zones:
            geoms = [geom for geom in geoms if model.geom_contype[geom] or model.geom_conaffinity[geom]]
        return [Shape(GEOM(model.geom_type[g]), model.geom_size[g], *self._pose("geom_", g), int(g)) for g in geoms]

    def shapes_of(self, thing):
        return [shape for body in thing.bodies for shape in self.shapes(body)]

    def hollow(self, container):
        """The room within a container's walls, from its floor to its rim."""
        origin, axes = self.frame(container)
        outer = np.array(self.things.scene.objects[container.name].container)
        inner = outer - (2 * WALL, 2 * WALL, WALL)
        return Shape(GEOM.mjGEOM_BOX, inner / 2, origin + axes[:, :, 2] * WALL / 2, axes)

    def centre_speed(self, thing):
        return self._speed(np.linalg.norm(np.diff(self.centre(thing), axis=0), axis=1))

    @remembered
    def fastest_speed(self, body, slack):
        """Of a body's fastest point. Metres a second, shape (N,)."""
        steps = [shape.fastest_step(slack) for shape in self.shapes(body)]
        return self._speed(np.max([np.zeros(self.count - 1), *steps], axis=0))

    def distance_from_point(self, point, body):
        gaps = [shape.gap(point[:, None])[:, 0] for shape in self.shapes(body)]
        return np.min([np.full(self.count, FAR), *gaps], axis=0)

    @remembered
    def distance(self, one, other):
        """Between the surfaces of two bodies. Metres, shape (N,)."""
        distances = np.full(self.count, FAR)
        pairs = self._geom_pairs(one, other)
        has_moved = self._has_moved(one) | self._has_moved(other)
        for sample in range(self.count):
            if has_moved[sample]:
                self._data.geom_xpos = self._poses["geom_xpos"][sample]
                self._data.geom_xmat = self._poses["geom_xmat"][sample]
                distance = self._least_distance(pairs)
            distances[sample] = distance
        return distances

    @remembered
    def closest_in_step(self, one, other):
        """The least distance during the physics step that ends at each sample, where they passed each other in it."""
        distances = self.distance(one, other)
        closest = distances.copy()
        pairs = self._geom_pairs(one, other)
        steps = self.steps_apart(one, other)
        for sample in np.flatnonzero(steps[1:] > LONG_STEP) + 1:
            before, after = distances[sample - 1 : sample + 1]
            if min(before, after) > 0 and abs(before - after) < steps[sample] / 2 and steps[sample] > after / 10:
                between = min(self._distance_between(pairs, sample, share / SUBSTEPS) for share in range(1, SUBSTEPS))
                closest[sample] = between if between < min(before, after) else after
        return closest

    def slides_down(self, name, link):
        """Whether an object comes down at over 0.1 m/s, and by as much faster than a link would have taken it."""
        centre = self.centre(self.things.one(name))
        origin, axes = self._pose("", self.model.body(link).id)
        on_link = np.einsum("nij,ni->nj", axes[:-1], centre[:-1] - origin[:-1])
        if_carried = origin[1:] + np.einsum("nij,nj->ni", axes[1:], on_link)
        descent = np.minimum(centre[:-1, 2], if_carried[:, 2]) - centre[1:, 2]
        return np.append(False, descent > SLIDING_SPEED * self.recording.timestep)

    def half_thickness(self, body):
        """Of its thinnest shape, in metres."""
        return min((self.model.geom_aabb[shape.geom, 3:].min() for shape in self.shapes(body)), default=FAR)

    def steps_apart(self, one, other):
        """At most how much the distance between two bodies changes in each physics step. Metres, shape (N,)."""
        return (self.fastest_speed(one, 0.0) + self.fastest_speed(other, 0.0)) * self.recording.timestep

    def _distance_between(self, pairs, sample, share):
        before, after = self.recording.qpos[sample - 1 : sample + 1]
        self._data.qpos[:] = before + share * (after - before)
        mujoco.mj_kinematics(self.model, self._data)
        return self._least_distance(pairs)

    def _least_distance(self, pairs):
        return min([mujoco.mj_geomDistance(self.model, self._data, *pair, FAR, None) for pair in pairs], default=FAR)

    def _geom_pairs(self, one, other):
        return [(first.geom, second.geom) for first, second in itertools.product(self.shapes(one), self.shapes(other))]

    def _has_moved(self, body):
        origin, axes = self._pose("", self.model.body(body).id)
        changes = np.diff(origin, axis=0).any(axis=1) | np.diff(axes, axis=0).any(axis=(1, 2))
        return np.append(True, changes)

    def _speed(self, steps):
        """Time 0 has the speed of the first step."""
        return np.append(steps[0], steps) / self.recording.timestep

    def _pose(self, prefix, index):
        return self._poses[prefix + "xpos"][:, index], self._poses[prefix + "xmat"][:, index].reshape(-1, 3, 3)
