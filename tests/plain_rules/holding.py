"""What one robot holds, pushes and has thrown at each sample: the manual's "What the robot holds"."""

import numpy as np

from plain_rules.memo import remembered
from plain_rules.touch import CARRIED_SHARE

LYING_SHARE = 0.05
STOPPED_SPEED, STOPPED_WINDOW = 1e-3, 0.5


class Holding:
    """`held` and `driven` have a mask of shape (N,) for each loose object. To drive is to hold, push or have thrown."""

    def __init__(self, touch, motion, robot):
        self.touch = touch
        self.motion = motion
        self.things = touch.things
        self.robot = robot
        self.links = self.things.part(robot, "links").bodies
        self.held = self._passed_on(self._is_held)
        self.driven = self._passed_on(self._is_driven)

    @remembered
    def holds(self, body, name):
        """Whether a body is of the hand, or is a link on which an object has come to lie and which still touches it."""
        if body in self.things.part(self.robot, "tool").bodies:
            return self.held[name]
        is_carried = self.touch.share_carried(self.links, name) >= CARRIED_SHARE
        is_lying = is_carried & ~self.touch.is_grasped(name, self.robot)
        is_touched = (body in self.links) & self.touch.touched_lately([body], name)
        return latched(is_lying & is_touched, ~is_touched)

    @remembered
    def last_lay_on(self, name, body):
        """Whether a body was under an object when that last lay free of the robots."""
        touch = self.touch
        least = LYING_SHARE * touch.weight(name)
        is_lying = touch.force(touch.surroundings(name), name)[:, 2] > least
        is_free = is_lying & ~touch.touches(self.things.links, name) & ~self.held[name]
        is_under = touch.force([body], name)[:, 2] > least
        return latched(is_free & is_under, is_free)

    def _passed_on(self, state):
        """A state that objects get from the links, and from each other. Each round passes it one object further."""
        masks = {name: np.zeros(self.motion.count, bool) for name in self.things.loose}
        while True:
            further = {name: masks[name] | state(name, masks) for name in masks}
            if all((further[name] == masks[name]).all() for name in masks):
                return masks
            masks = further

    def _is_held(self, name, held):
        carried = self.touch.share_carried(self.links, name)
        for other in held.keys() & self.touch.partners[name]:
            carried = carried + held[other] * self.touch.share_carried([other], name)
        is_taken = self.touch.is_grasped(name, self.robot) | (carried >= CARRIED_SHARE)
        return latched(is_taken, ~self._is_touched(name, held))

    def _is_driven(self, name, driven):
        speed = self.touch.recording.recent_mean(self.motion.fastest_speed(name, 0.0), STOPPED_WINDOW)
        return latched(self._is_touched(name, driven), speed < STOPPED_SPEED)

    def _is_touched(self, name, masks):
        """In the last 20 ms, by a link, or by an object that is now under its mask."""
        is_touched = self.touch.touched_lately(self.links, name)
        for other in masks.keys() & self.touch.partners[name]:
            is_touched = is_touched | (masks[other] & self.touch.touched_lately([other], name))
        return is_touched


def latched(begins, ends):
    """True from each sample at which it begins, until one at which it ends without beginning."""
    states, state = [], False
    for does_begin, does_end in zip(begins.tolist(), ends.tolist(), strict=True):
        state = does_begin or (state and not does_end)
        states.append(state)
    return np.array(states)


def with_lulls(mask, longest):
    """True also in the breaks of at most so many samples."""
    filled = mask.copy()
    for start, stop in stretches(~mask):
        filled[start:stop] = start > 0 and stop < len(mask) and stop - start <= longest
    return filled


def stretches(mask):
    """The start and stop of each unbroken run of true."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return list(zip(edges[::2], edges[1::2], strict=True))
