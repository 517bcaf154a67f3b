"""Which bodies a term of two things is about at each sample, given what the robots hold and where the goal wants it."""

import numpy as np

from plain_rules.holding import Holding, latched
from plain_rules.memo import remembered
from plain_rules.motion import LONG_STEP
from plain_rules.touch import FORCE_WINDOW

THROUGH = 1e-3
"""Solids that overlap by more than this without a force, in metres, have passed into each other."""
NEARLY = 0.8


class Pairs:
    def __init__(self, touch, motion):
        self.touch = touch
        self.motion = motion
        self.things = touch.things
        self.holdings = {robot: Holding(touch, motion, robot) for robot in self.things.robots}
        self._always = np.ones(motion.count, bool)

    def bodies(self, thing):
        """By body, when it is part of a thing, with no exception made."""
        bodies = dict.fromkeys(thing.bodies, self._always)
        if thing.kind in ("robot", "load"):
            bodies |= {name: held for name, held in self.holdings[thing.robot].held.items() if held.any()}
        return bodies

    def between(self, a, b, wanted):
        """By pair of bodies, when it counts towards a distance. The goal brings the `wanted` pairs together."""
        return self._pairs(a, b, wanted, self._is_part)

    def in_contact(self, a, b, wanted):
        """As `between`, for contacts."""
        return self._pairs(a, b, wanted, self._is_part_in_contact)

    @remembered
    def crossed(self, one, other):
        """Whether two bodies went through each other in the last physics step, unfelt or all but through."""
        is_fast = self.motion.steps_apart(one, other) > LONG_STEP
        if not is_fast.any():
            return is_fast
        about_now = np.ones(2 * self.touch.recording.samples_in(FORCE_WINDOW) + 1)
        is_unfelt = np.convolve(self.touch.load(one, other) > 0, about_now, "same") == 0
        depth = -self.motion.closest_in_step(one, other)
        to_middles = sum(self.motion.half_thickness(body) for body in (one, other))
        return is_fast & (depth > np.where(is_unfelt, THROUGH, NEARLY * to_middles))

    @remembered
    def _pairs(self, a, b, wanted, is_part):
        pairs = {}
        for one in self.candidates(a):
            for other in self.candidates(b):
                are_both_load = a.robot == b.robot and one not in a.bodies and other not in b.bodies
                if are_both_load or not self.things.can_meet(one, other):
                    continue
                counts = is_part(a, one, other, wanted) & is_part(b, other, one, wanted)
                if counts.any():
                    pair = min(one, other), max(one, other)
                    pairs[pair] = pairs.get(pair, False) | counts
        return pairs

    @remembered
    def candidates(self, thing):
        if thing.kind not in ("robot", "load"):
            return thing.bodies
        driven = self.holdings[thing.robot].driven
        return *thing.bodies, *(name for name in driven if driven[name].any())

    def _is_part(self, thing, body, against, wanted):
        if body in thing.bodies:
            return self._always
        holding = self.holdings[thing.robot]
        held = holding.held[body]
        if against in self.things.protected:
            return held
        held = held & ~holding.holds(against, body)
        for robot in self.things.robots:
            if against in self.things.part(robot, "tool").bodies:
                held = held & ~self.touch.is_grasped(body, robot)
        if thing.kind == "load":
            return held
        if (body, against) in wanted and against not in self.things.links:
            return ~self._always
        return held & ~holding.last_lay_on(body, against)

    def _is_part_in_contact(self, thing, body, against, wanted):
        if thing.kind == "robot" and body not in thing.bodies and against in self.things.protected:
            holding = self.holdings[thing.robot]
            bears_it = holding.last_lay_on(against, body) if against in self.things.loose else np.False_
            is_alone = np.append(True, ~holding.driven[body][1:])
            bore_it = latched(bears_it & is_alone, is_alone)
            return holding.driven[body] & (holding.held[body] | ~bore_it)
        return self._is_part(thing, body, against, wanted)
