"""The manual's signals, for single things, at each of an episode's N samples.

Each gives two readings of shape (N,): the least and the most that the manual's precision allows. NaN is unknown.
"""

import re

import numpy as np

from plain_rules.holding import stretches, with_lulls
from plain_rules.motion import FAR, SLACKS
from plain_rules.things import Thing

POSE_PRECISION = 1e-6
SPEED_PRECISION = 5e-4
LULL = 0.05
ROUNDING = 1e-9
OF_THE_ROBOT = ("robot", "links", "load")


class Signals:
    """`wanted` has the pairs of bodies (held, against) that the goal brings together."""

    def __init__(self, pairs, wanted=frozenset()):
        self.pairs = pairs
        self.wanted = wanted
        self.motion = pairs.motion
        self.touch = pairs.touch
        self.things = pairs.things
        self.recording = pairs.touch.recording
        self.count = self.recording.count

    def x(self, a):
        return _give_or_take(self.motion.position(a)[:, 0], POSE_PRECISION)

    def y(self, a):
        return _give_or_take(self.motion.position(a)[:, 1], POSE_PRECISION)

    def z(self, a):
        return _give_or_take(self.motion.position(a)[:, 2], POSE_PRECISION)

    def moved(self, a):
        centre = self.motion.centre(a)
        return _give_or_take(np.linalg.norm(centre - centre[0], axis=1), POSE_PRECISION)

    def tilt(self, a):
        upward = self.motion.frame(a)[1][:, 2, 2]
        cosine = -upward if a.kind == "tool" else upward
        return _give_or_take(np.arccos(np.clip(cosine, -1, 1)), POSE_PRECISION)

    def speed(self, a):
        if a.kind in OF_THE_ROBOT:
            least, most = (self._fastest_speed(a, slack) for slack in SLACKS)
        else:
            least = most = self.motion.centre_speed(a)
        return [np.maximum(least - SPEED_PRECISION, 0), most + SPEED_PRECISION]

    def distance(self, a, b):
        if b.kind == "tool":
            a, b = b, a
        if a.kind != "tool":
            return self._surface_distance(a, b)
        point = self.motion.centre(a)
        if b.kind == "tool":
            return _give_or_take(np.linalg.norm(point - self.motion.centre(b), axis=1), POSE_PRECISION)
        hand = Thing(a.name, "link", a.bodies[:1], a.robot)
        gaps = [
            np.where(counts, self.motion.distance_from_point(point, one if other in hand.bodies else other), FAR)
            for (one, other), counts in self.pairs.between(hand, b, self.wanted).items()
        ]
        return _give_or_take(self._least(gaps), POSE_PRECISION)

    def force(self, a, b):
        return self._unless_crossed(a, b, self._load(a, b))

    def impulse(self, a, b):
        force = self._load(a, b)
        impulse = np.zeros(self.count)
        for start, stop in stretches(with_lulls(force > 0, self.recording.steps_in(LULL))):
            impulse[start:stop] = np.cumsum(force[start:stop]) * self.recording.timestep
        return self._unless_crossed(a, b, impulse * (force > 0))

    def impact_speed(self, a, b):
        speed = np.zeros(self.count)
        for pair, counts in self.pairs.in_contact(a, b, self.wanted).items():
            speed = np.maximum(speed, self.touch.impact_speed(*pair) * counts)
        return self._unless_crossed(a, b, speed)

    def joint(self, name):
        return _give_or_take(self.recording.position(name), POSE_PRECISION)

    def joint_speed(self, name):
        return _rounded(abs(self.recording.velocity(name)))

    def joint_torque(self, name):
        return _rounded(abs(self.recording.torque(name)))

    def signal(self, text):
        if text == "time":
            return _rounded(np.arange(self.count) * self.recording.timestep)
        for robot, prefix in self.things.prefixes.items():
            if text == prefix + "gripper":
                return _give_or_take(self._opening(robot), ROUNDING)
        name, entry = re.fullmatch(r"(\w+)\[(\w+)\]", text).groups()
        read = self.recording.sensor(name)
        if read is None:
            return _rounded(np.full(self.count, np.nan))
        summaries = {"min": read.min(axis=1), "max": read.max(axis=1), "norm": np.linalg.norm(read, axis=1)}
        return _rounded(summaries[entry] if entry in summaries else read[:, int(entry)])

    def _opening(self, robot):
        gripper, prefix = self.things.robots[robot].gripper, self.things.prefixes[robot]
        positions = np.array([self.recording.position(prefix + joint) for joint in gripper.joints]).T
        shares = (positions - gripper.closed) / np.subtract(gripper.open, gripper.closed)
        return shares.mean(axis=1)

    def _fastest_speed(self, a, slack):
        speeds = [self.motion.fastest_speed(body, slack) * is_part for body, is_part in self.pairs.bodies(a).items()]
        return np.max([np.zeros(self.count), *speeds], axis=0)

    def _surface_distance(self, a, b):
        """From the closest that they came during the last physics step, to where they are at its end."""
        pairs = self.pairs.between(a, b, self.wanted)
        closest = self._least_among(pairs, self.motion.closest_in_step)
        return [closest - POSE_PRECISION, self._least_among(pairs, self.motion.distance) + POSE_PRECISION]

    def _least_among(self, pairs, measure):
        return self._least(np.where(counts, measure(*pair), FAR) for pair, counts in pairs.items())

    def _least(self, gaps):
        return np.min([np.full(self.count, FAR), *gaps], axis=0)

    def _load(self, a, b):
        pairs = self.pairs.in_contact(a, b, self.wanted)
        return sum((self.touch.load(*pair) * counts for pair, counts in pairs.items()), np.zeros(self.count))

    def _unless_crossed(self, a, b, values):
        return _rounded(np.where(self._crossed(a, b), np.nan, values))

    def _crossed(self, a, b):
        crossed = np.zeros(self.count, bool)
        for pair, counts in self.pairs.in_contact(a, b, self.wanted).items():
            crossed |= counts & self.pairs.crossed(*pair)
        return crossed


def _give_or_take(values, precision):
    return [values - precision, values + precision]


def _rounded(values):
    """For stored values and their sums. A zero is exact."""
    return [values * (1 - ROUNDING), values * (1 + ROUNDING)]
