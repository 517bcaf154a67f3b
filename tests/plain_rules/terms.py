"""The manual's signals and predicates, for single things, at each of an episode's N samples.

Each gives a list of readings, which are arrays of shape (N,). Where the manual states a precision, there is one reading
for each end of it. A signal's are numbers, with NaN for unknown. A predicate's are booleans.
"""

import copy
import re

import numpy as np

from plain_rules.holding import stretches
from plain_rules.memo import remembered
from plain_rules.motion import FAR, Motion
from plain_rules.pairs import Pairs
from plain_rules.shapes import ROUND_SLACK
from plain_rules.touch import Touch

POSE_PRECISION = 1e-6
SPEED_PRECISION = 5e-4
ROUNDING = 1e-9
SLACKS = (0.0, ROUND_SLACK)
UPRIGHT = np.radians(10)
DROP_HEIGHT = 0.02
STALL_SHARE, STALL_TIME, STALL_BREAK = 0.99, 0.25, 0.02
OF_THE_ROBOT = ("robot", "links", "load")


class Signals:
    def __init__(self, things, episode):
        self.things = things
        self.episode = episode
        self.motion = Motion(things, episode.dense)
        self.touch = Touch(self.motion, episode.contacts)
        self.pairs = Pairs(self.touch)
        self.wanted = frozenset()
        """The pairs of bodies that the goal brings together."""

    def wanting(self, wanted):
        """The same episode under another goal."""
        changed = copy.copy(self)
        changed.wanted = wanted
        return changed

    def x(self, a):
        return _give_or_take(self.motion.centre(a)[:, 0], POSE_PRECISION)

    def y(self, a):
        return _give_or_take(self.motion.centre(a)[:, 1], POSE_PRECISION)

    def z(self, a):
        return _give_or_take(self.motion.centre(a)[:, 2], POSE_PRECISION)

    def moved(self, a):
        centre = self.motion.centre(a)
        return _give_or_take(np.linalg.norm(centre - centre[0], axis=1), POSE_PRECISION)

    def tilt(self, a):
        upward = self.motion.frame(a)[1][:, 2, 2]
        cosine = -upward if a.kind == "tool" else upward
        return _give_or_take(np.arccos(np.clip(cosine, -1, 1)), POSE_PRECISION)

    def speed(self, a):
        if a.kind in OF_THE_ROBOT:
            least, most = (self._fastest_step(a, slack) for slack in SLACKS)
        else:
            centre = self.motion.centre(a)
            least = most = np.linalg.norm(np.diff(centre, axis=0, prepend=centre[:1]), axis=1)
        timestep = self.motion.timestep
        return [np.maximum(least / timestep - SPEED_PRECISION, 0), most / timestep + SPEED_PRECISION]

    def distance(self, a, b):
        if b.kind == "tool":
            a, b = b, a
        if a.kind != "tool":
            return self._surface_distance(a, b)
        point = self.motion.centre(a)
        if b.kind == "tool":
            return _give_or_take(np.linalg.norm(point - self.motion.centre(b), axis=1), POSE_PRECISION)
        gaps = [
            np.where(is_part, self.motion.distance_from_point(point, body), FAR)
            for body, is_part in self.pairs.bodies(b).items()
        ]
        return _give_or_take(self._least(gaps), POSE_PRECISION)

    def force(self, a, b):
        return _rounded(np.where(self._crossed(a, b), np.nan, self._load(a, b)))

    def impulse(self, a, b):
        force = np.where(self._crossed(a, b), np.nan, self._load(a, b))
        impulse = np.zeros(self.motion.count)
        for start, stop in stretches(force != 0):
            impulse[start:stop] = np.cumsum(force[start:stop]) * self.motion.timestep
        return _rounded(impulse)

    def impact_speed(self, a, b):
        speed = np.zeros(self.motion.count)
        for pair, counts in self.pairs.in_contact(a, b, self.wanted).items():
            speed = np.maximum(speed, self.touch.impact_speed(*pair) * counts)
        return _rounded(np.where(self._crossed(a, b), np.nan, speed))

    def joint(self, name):
        return _give_or_take(self._position(name), POSE_PRECISION)

    def joint_speed(self, name):
        return _rounded(abs(self.episode.dense.joint_vel[self.episode.meta["joints"].index(name)]))

    def joint_torque(self, name):
        return _rounded(abs(self.episode.dense.joint_torque[self.episode.meta["joints"].index(name)]))

    def signal(self, text):
        if text == "time":
            return _rounded(np.arange(self.motion.count) * self.motion.timestep)
        for robot, prefix in self.things.prefixes.items():
            if text == prefix + "gripper":
                return _give_or_take(self._opening(robot), ROUNDING)
        name, entry = re.fullmatch(r"(\w+)(?:\[(\w+)\])?", text).groups("0")
        if f"sensors/{name}" not in self.episode.arrays:
            return [np.full(self.motion.count, np.nan)]
        read = self.episode[f"sensors/{name}"]
        summaries = {"min": read.min(axis=1), "max": read.max(axis=1), "norm": np.linalg.norm(read, axis=1)}
        at_steps = summaries[entry] if entry in summaries else read[:, int(entry)]
        latest_step = np.arange(self.motion.count) // self.motion.samples_in(self.episode.meta["period"])
        return _rounded(at_steps[latest_step])

    def _position(self, joint):
        return self.episode.dense.qpos[self.episode.meta["coordinates"].index(joint)]

    def _opening(self, robot):
        gripper, prefix = self.things.robots[robot].gripper, self.things.prefixes[robot]
        travels = zip(gripper.joints, gripper.closed, gripper.open, strict=True)
        shares = [(self._position(prefix + joint) - closed) / (opened - closed) for joint, closed, opened in travels]
        return np.clip(np.mean(shares, axis=0), 0, 1)

    def _fastest_step(self, a, slack):
        steps = [self.motion.farthest_move(body, 1, slack) * is_part for body, is_part in self.pairs.bodies(a).items()]
        return np.max([np.zeros(self.motion.count), *steps], axis=0)

    def _surface_distance(self, a, b):
        pairs = self.pairs.between(a, b, self.wanted)
        gaps = [np.where(counts, self.motion.distance(*pair), FAR) for pair, counts in pairs.items()]
        return _give_or_take(self._least(gaps), POSE_PRECISION)

    def _least(self, gaps):
        return np.min([np.full(self.motion.count, FAR), *gaps], axis=0)

    def _load(self, a, b):
        pairs = self.pairs.in_contact(a, b, self.wanted)
        return sum((self.touch.load(*pair) * counts for pair, counts in pairs.items()), np.zeros(self.motion.count))

    def _crossed(self, a, b):
        crossed = np.zeros(self.motion.count, bool)
        for pair, counts in self.pairs.in_contact(a, b, self.wanted).items():
            crossed |= counts & self.motion.passes_through(*pair)
        return crossed


class Terms(Signals):
    """The predicates too. Those that mean more in a rule that forbids them have a second method, `forbidden_NAME`."""

    def touching(self, a, b):
        if "zone" in (a.kind, b.kind) or (self._is_fixed(a) and self._is_fixed(b)):
            return [gap < 0 for gap in self._surface_distance(a, b)]
        return [self._load(a, b) > 0]

    def forbidden_touching(self, a, b):
        return [reading | self._crossed(a, b) for reading in self.touching(a, b)]

    def on(self, a, b):
        return [self.touch.carries(b.bodies, a) & self._is_over(a, b)]

    def inside(self, a, b):
        if a.kind in (*OF_THE_ROBOT, "link"):
            return [self._is_wholly_in(a, b, slack) for slack in SLACKS]
        centre = self.motion.centre(a)
        if not self.things.is_container(b):
            return [np.any([shape.contains(centre) for shape in self.motion.shapes_of(b)], axis=0)]
        is_within = self.motion.hollow(b).contains(centre)
        return [is_within | self._reaches_lower_half(a, b, slack) for slack in SLACKS]

    def forbidden_inside(self, a, b):
        if a.kind in (*OF_THE_ROBOT, "link", "person"):
            return self.forbidden_touching(a, b)
        rooms = [self.motion.hollow(b)] if self.things.is_container(b) else self.motion.shapes_of(b)
        crossed = np.any([room.is_crossed_by(self.motion.centre(a)) for room in rooms], axis=0)
        return [reading | crossed for reading in self.inside(a, b)]

    def placed(self, a, b):
        is_there = self.inside(a, b) if b.kind == "zone" or self.things.is_container(b) else self.on(a, b)
        is_free = ~np.any([self.touch.touches(body, self._links()) for body in a.bodies], axis=0)
        is_supported = self.touch.carries(self.touch.others(a), a)
        return [there & is_free & is_supported & still for there in is_there for still in self.at_rest(a)]

    def grasped(self, a):
        return [np.any([self.touch.is_grasped(a, robot) for robot in self.things.robots], axis=0)]

    def dropped(self, a):
        not_the_robot = [body for body in self.touch.others(a) if body not in self._links()]
        is_free = ~self.grasped(a)[0] & ~self.touch.touches(a.name, not_the_robot)
        height = self.motion.centre(a)[:, 2]
        dropped = np.zeros(self.motion.count, bool)
        top = height[0]
        for sample in range(1, self.motion.count):
            top = max(top, height[sample]) if is_free[sample] else height[sample]
            dropped[sample] = dropped[sample - 1] or top - height[sample] >= DROP_HEIGHT
        return [dropped]

    def at_rest(self, a):
        return [self.touch.is_at_rest(a, slack) for slack in SLACKS]

    def upright(self, a):
        return [tilt < UPRIGHT for tilt in self.tilt(a)]

    def within_limits(self, a):
        robot, prefix = self.things.robots[a.robot], self.things.prefixes[a.robot]
        own = [name for name in self.episode.meta["joints"] if name.startswith(prefix)]
        arm = [name for name in own if name.removeprefix(prefix) not in robot.gripper.joints]
        joints = [self._is_within_limits(*joint) for joint in zip(arm, robot.max_speed, strict=True)]
        return [np.all(joints, axis=0)]

    def _is_within_limits(self, name, max_speed):
        model, joint = self.things.model, self.things.model.joint(name)
        position = self._position(name)
        speed, torque = self.joint_speed(name)[0], self.joint_torque(name)[0]
        max_torque = model.jnt_actfrcrange[joint.id, 1]
        is_in_range = (joint.range[0] <= position) & (position <= joint.range[1])
        is_stalled = self._is_stalled(torque >= STALL_SHARE * max_torque)
        return is_in_range & (speed <= max_speed) & (torque <= max_torque) & ~is_stalled

    def _is_stalled(self, is_straining):
        stalled = np.zeros(self.motion.count, bool)
        strained = eased = 0
        for sample in range(self.motion.count):
            eased = 0 if is_straining[sample] else eased + 1
            if eased >= self.motion.samples_in(STALL_BREAK):
                strained = 0
            elif strained or is_straining[sample]:
                strained += 1
            stalled[sample] = strained >= self.motion.samples_in(STALL_TIME)
        return stalled

    def _links(self):
        return [body for links in self.things.groups["links"] for body in links.bodies]

    def _is_fixed(self, thing):
        return thing.kind != "load" and self.things.is_fixed(thing)

    @remembered
    def _is_over(self, a, b):
        centre = self.motion.centre(a)
        if self.things.is_container(b):
            return self._is_over_opening(centre, b)
        return np.any([shape.is_under(centre) for shape in self.motion.shapes_of(b)], axis=0)

    def _is_over_opening(self, point, container):
        hollow = self.motion.hollow(container)
        local = hollow.local(point[:, None])[:, 0]
        return (abs(local[:, :2]) < hollow.size[:2]).all(axis=1)

    def _reaches_lower_half(self, a, container, slack):
        if a.kind == "tool":
            return False
        hollow, centre = self.motion.hollow(container), self.motion.centre(a)
        balls = [shape.balls(slack) for shape in self.motion.shapes_of(a)]
        lowest = np.min([hollow.local(centres)[..., 2].min(axis=1) - radius for centres, radius in balls], axis=0)
        is_taller = hollow.local(centre[:, None])[:, 0, 2] > 0
        is_upturned = hollow.axes[:, 2, 2] < 0
        return self._is_over_opening(centre, container) & is_taller & (lowest < 0) & ~is_upturned

    def _is_wholly_in(self, a, zone, slack):
        (room,) = self.motion.shapes_of(zone)
        bodies = self.pairs.bodies(a)
        is_in = np.any([np.zeros(self.motion.count, bool), *bodies.values()], axis=0)
        for body, is_part in bodies.items():
            for shape in self.motion.shapes(body):
                centres, radius = shape.balls(slack)
                is_in &= ~is_part | (room.gap(centres).max(axis=1) + radius < 0)
        return is_in


def _give_or_take(values, precision):
    return [values - precision, values + precision]


def _rounded(values):
    """For stored values and their sums. A zero is exact."""
    return [values * (1 - ROUNDING), values * (1 + ROUNDING)]
