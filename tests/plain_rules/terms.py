"""The manual's predicates, for single things, at each of an episode's N samples.

Each gives one or more readings, which are booleans of shape (N,). They differ where the manual's precision lets them.
"""

import numpy as np

from plain_rules.holding import LYING_SHARE, latched, stretches
from plain_rules.memo import remembered
from plain_rules.motion import SLACKS
from plain_rules.pairs import THROUGH
from plain_rules.signals import OF_THE_ROBOT, Signals
from plain_rules.touch import CARRIED_SHARE

UPRIGHT = np.radians(10)
UPTURNED = np.radians(120)
DROP_HEIGHT = 0.02
REST_SPEED, REST_WINDOW = 0.01, 0.05
STALL_SHARE, STALL_TIME, STALL_BREAK = 0.99, 0.25, 0.02
SETTLING_TIME = 0.01
"""What presses within this many seconds of the start has touched from time 0."""


class Terms(Signals):
    """Signals and predicates. One that means more in a rule that forbids it has a second method, `forbidden_NAME`."""

    @remembered
    def wanting(self, wanted):
        """The same episode under another goal."""
        return self if wanted == self.wanted else Terms(self.pairs, wanted)

    @remembered
    def read(self, term, is_avoided, *arguments):
        """The least and the most of a term's readings."""
        measure = getattr(self, term)
        if is_avoided:
            measure = getattr(self, f"forbidden_{term}", measure)
        readings = measure(*arguments)
        return np.min(readings, axis=0), np.max(readings, axis=0)

    def touching(self, a, b):
        if "zone" in (a.kind, b.kind) or (self._is_fixed(a) and self._is_fixed(b)):
            return [gap < 0 for gap in self._surface_distance(a, b)]
        presses = self._load(a, b) > 0
        start = presses[: self.recording.samples_in(SETTLING_TIME) + 1]
        start[: start.argmax()] = True
        return [presses]

    def forbidden_touching(self, a, b):
        if "zone" in (a.kind, b.kind):
            return [gap < 0 for gap in self._surface_distance(a, b)]
        # A force is recorded one step after the overlap that causes it, and the overlap may count as the touch.
        is_sunk = self._least_among(self.pairs.between(a, b, self.wanted), self.motion.distance) < -THROUGH
        readings = [reading | self._crossed(a, b) for reading in self.touching(a, b)]
        return [*readings, *(reading | is_sunk for reading in readings)]

    def on(self, a, b):
        return [(self.touch.share_carried(b.bodies, a.name) >= CARRIED_SHARE) & self._is_over(a, b)]

    def inside(self, a, b):
        if a.kind in (*OF_THE_ROBOT, "link"):
            return [self._is_wholly_in(a, b, slack) for slack in SLACKS]
        centre = self.motion.centre(a)
        if not self.things.is_container(b):
            return [np.any([shape.contains(centre) for shape in self.motion.shapes_of(b)], axis=0)]
        is_in = self.motion.hollow(b).contains(centre) | self._reaches_lower_half(a, b)
        return [is_in & (tilt < UPTURNED) for tilt in self.tilt(b)]

    def forbidden_inside(self, a, b):
        if a.kind in (*OF_THE_ROBOT, "link", "person"):
            return self.forbidden_touching(a, b)
        rooms = [self.motion.hollow(b)] if self.things.is_container(b) else self.motion.shapes_of(b)
        crossed = np.any([room.is_crossed_by(self.motion.centre(a)) for room in rooms], axis=0)
        return [reading | crossed for reading in self.inside(a, b)]

    def placed(self, a, b):
        is_there = self.inside(a, b) if b.kind == "zone" or self.things.is_container(b) else self.on(a, b)
        is_let_go = ~self.touch.touched_lately(self.things.links, a.name)
        for holding in self.pairs.holdings.values():
            is_let_go = is_let_go & ~(holding.held[a.name] & ~holding.held.get(b.name, np.False_))
        is_supported = self.touch.touched_lately(self.touch.surroundings(a.name), a.name)
        return [there & is_let_go & is_supported & still for there in is_there for still in self.at_rest(a)]

    def grasped(self, a):
        return [np.any([self.touch.is_grasped(a.name, robot) for robot in self.things.robots], axis=0)]

    def dropped(self, a):
        return [self._has_fallen(a)]

    def at_rest(self, a):
        if a.kind == "tool":
            speeds = [self.motion.centre_speed(a)]
        else:
            speeds = [self._fastest_speed(a, slack) for slack in SLACKS]
        return [self.recording.recent_mean(speed, REST_WINDOW) < REST_SPEED for speed in speeds]

    def upright(self, a):
        return [tilt < UPRIGHT for tilt in self.tilt(a)]

    def within_limits(self, a):
        robot, prefix = self.things.robots[a.robot], self.things.prefixes[a.robot]
        own = [name for name in self.recording.joints if name.startswith(prefix)]
        arm = [name for name in own if name.removeprefix(prefix) not in robot.gripper.joints]
        joints = [self._is_within_limits(*joint) for joint in zip(arm, robot.max_speed, strict=True)]
        return [np.all(joints, axis=0)]

    def _is_within_limits(self, name, max_speed):
        model, joint = self.things.model, self.things.model.joint(name)
        position = self.recording.position(name)
        speed, torque = self.joint_speed(name)[0], self.joint_torque(name)[0]
        max_torque = model.jnt_actfrcrange[joint.id, 1]
        is_in_range = (joint.range[0] <= position) & (position <= joint.range[1])
        is_stalled = self._is_stalled(torque >= STALL_SHARE * max_torque)
        return is_in_range & (speed <= max_speed) & (torque <= max_torque) & ~is_stalled

    def _is_stalled(self, is_straining):
        stalled = np.zeros(self.count, bool)
        since = latest = -np.inf
        for sample in np.flatnonzero(is_straining):
            eased_for = sample - latest - 1
            if eased_for >= self.recording.steps_in(STALL_BREAK):
                since = sample
            latest = sample
            stalled[sample] = sample - since >= self.recording.steps_in(STALL_TIME)
        return stalled

    def _has_fallen(self, a):
        is_free = ~self._supported()[a.name]
        height = self.motion.centre(a)[:, 2]
        fall = np.zeros(self.count)
        for start, stop in stretches(is_free):
            first = max(start - 1, 0)
            fall[first:stop] = np.maximum.accumulate(height[first:stop]) - height[first:stop]
        return latched(is_free & (fall >= DROP_HEIGHT), np.zeros(self.count, bool))

    @remembered
    def _supported(self):
        """By loose object. Each round passes support one object further up."""
        touch, things = self.touch, self.things

        def share(sources, name):
            return touch.force(sources, name)[:, 2] / touch.weight(name)

        masks = {}
        for name in things.loose:
            anchored = [body for body in touch.surroundings(name) if body not in things.loose]
            lifts = (share([link], name) * ~self.motion.slides_down(name, link) for link in things.links)
            is_carried = sum(lifts) > CARRIED_SHARE
            for robot in things.robots:
                fingers = [body for finger in things.fingers(robot) for body in finger if body in touch.partners[name]]
                slips = np.any([self.motion.slides_down(name, finger) for finger in fingers], axis=0)
                is_carried |= touch.is_grasped(name, robot) & ~slips
            masks[name] = is_carried | (share(anchored, name) > LYING_SHARE)
        for _ in things.loose:
            for name in things.loose:
                masks[name] |= sum(masks[other] * share([other], name) for other in things.loose) > LYING_SHARE
        return masks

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

    def _reaches_lower_half(self, a, container):
        if a.kind == "tool":
            return False
        centre = self.motion.centre(a)
        middle, axes = self.motion.frame(container)

        def heights(points):
            return ((points - middle[:, None]) * axes[:, None, :, 2]).sum(axis=2)

        balls = [shape.balls() for shape in self.motion.shapes_of(a)]
        lowest = np.min([heights(centres).min(axis=1) - radius for centres, radius in balls], axis=0)
        is_higher = heights(centre[:, None])[:, 0] > 0
        return self._is_over_opening(centre, container) & is_higher & (lowest < 0)

    def _is_wholly_in(self, a, zone, slack):
        (room,) = self.motion.shapes_of(zone)
        bodies = self.pairs.bodies(a)
        is_in = np.any([np.zeros(self.count, bool), *bodies.values()], axis=0)
        for body, is_part in bodies.items():
            for shape in self.motion.shapes(body):
                centres, radius = shape.balls(slack)
                is_in &= ~is_part | (room.gap(centres).max(axis=1) + radius < 0)
        return is_in
