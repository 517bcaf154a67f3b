"""Which bodies a term of two things is about at each sample, given what the robots hold and where the goal wants it."""

import numpy as np

from plain_rules.holding import Holding
from plain_rules.memo import remembered


class Pairs:
    def __init__(self, touch):
        self.things = touch.things
        self.holdings = {robot: Holding(touch, robot) for robot in self.things.robots}
        self._always = np.ones(touch.motion.count, bool)

    def bodies(self, thing):
        """By body, when it is part of a thing, with no exception made."""
        bodies = dict.fromkeys(thing.bodies, self._always)
        if thing.kind in ("robot", "load"):
            bodies |= {name: held for name, held in self.holdings[thing.robot].held.items() if held.any()}
        return bodies

    def between(self, a, b, wanted):
        """By pair of bodies, when it counts towards a distance. `wanted` has the pairs that the goal brings together."""
        return self._pairs(a, b, wanted, self._is_part)

    def in_contact(self, a, b, wanted):
        """As `between`, for contacts."""
        return self._pairs(a, b, wanted, self._is_part_in_contact)

    @remembered
    def _pairs(self, a, b, wanted, is_part):
        pairs = {}
        for one in self.candidates(a):
            for other in self.candidates(b):
                counts = is_part(a, one, other, wanted) & is_part(b, other, one, wanted)
                if one != other and counts.any():
                    pair = min(one, other), max(one, other)
                    pairs[pair] = pairs.get(pair, False) | counts
        return pairs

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
        if thing.kind == "load":
            return held
        if (body, against) in wanted:
            return ~self._always
        return held & ~holding.last_lay_on(body, against)

    def _is_part_in_contact(self, thing, body, against, wanted):
        if thing.kind == "robot" and body not in thing.bodies and against in self.things.people:
            return self.holdings[thing.robot].driven[body]
        return self._is_part(thing, body, against, wanted)
