"""What one robot holds, pushes and has thrown at each sample: the manual's "What the robot holds"."""

from collections import defaultdict

import numpy as np

from plain_rules.memo import remembered

LET_GO_TIME = 0.02


class Holding:
    """Each mask has shape (N,). Objects go by name, which is also that of their one body."""

    def __init__(self, touch, robot):
        self.touch = touch
        self.things = touch.things
        self.robot = robot
        self.count = touch.motion.count
        self.links = self.things.part(robot, "links").bodies
        self.held = {name: self._held_by_links(name) for name in self.things.loose}
        self._add_what_is_carried()
        self.driven = self._pushed_or_thrown()

    @remembered
    def holds(self, link, name):
        """Whether a link is of the hand, or is one of those that hold an object."""
        if link in self.things.part(self.robot, "tool").bodies:
            return self.held[name]
        is_pressing = self.touch.touches(name, [link])
        holds = np.zeros(self.count, bool)
        for start, stop in stretches(self.held[name]):
            holds[start:stop] = link in self.links and is_pressing[start]
        return holds

    @remembered
    def last_lay_on(self, name, body):
        """While an object is held: whether this body bore it when it last lay on anything before."""
        thing = self.things.one(name)
        supports = [other for other in self.touch.others(thing) if other not in self.links]
        lay_on = np.zeros(self.count, bool)
        if body not in supports:
            return lay_on
        is_lying = np.any([self.touch.carries((other,), thing) for other in supports], axis=0)
        for start, stop in stretches(self.held[name]):
            earlier = np.flatnonzero(is_lying[: start + 1])
            lay_on[start:stop] = len(earlier) and self.touch.carries((body,), thing)[earlier[-1]]
        return lay_on

    def _held_by_links(self, name):
        thing = self.things.one(name)
        is_taken = self.touch.is_grasped(thing, self.robot) | self.touch.carries(self.links, thing)
        return self._kept(is_taken, self.touch.touches(name, self.links))

    def _kept(self, is_taken, is_touched):
        """From each taking until there has been no touch for 20 ms."""
        window = self.touch.motion.samples_in(LET_GO_TIME)
        held = np.zeros(self.count, bool)
        for sample in range(1, self.count):
            if is_taken[sample] or held[sample - 1]:
                held[sample] = is_touched[max(sample - window + 1, 0) : sample + 1].any()
        return held

    def _add_what_is_carried(self):
        """Each round reaches one storey higher in a stack."""
        loose = self.things.loose
        for _storey in loose:
            for name in loose:
                thing = self.things.one(name)
                for below in set(loose) & set(self.touch.others(thing)):
                    self.held[name] = self.held[name] | (self.held[below] & self.touch.carries((below,), thing))

    def _pushed_or_thrown(self):
        loose = self.things.loose
        is_at_rest = {name: self.touch.is_at_rest(self.things.one(name), 0.0) for name in loose}
        driven = {name: np.zeros(self.count, bool) for name in loose}
        in_contact = self._contacts_by_sample()
        for sample in range(1, self.count):
            in_flight = [name for name in loose if driven[name][sample - 1] and not is_at_rest[name][sample]]
            reached = [*self.links, *in_flight, *(name for name in loose if self.held[name][sample])]
            for body in reached:
                reached += [name for name in in_contact[sample, body] if name not in reached]
            for name in set(reached) - set(self.links):
                driven[name][sample] = True
        return driven

    def _contacts_by_sample(self):
        """By sample and body, the loose objects that touch the body."""
        in_contact = defaultdict(list)
        for name in self.things.loose:
            for body in self.touch.partners.get(name, []):
                for sample in np.flatnonzero(self.touch.load(name, body)).tolist():
                    in_contact[sample, body].append(name)
        return in_contact


def stretches(mask):
    """The start and stop of each unbroken run of true."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return list(zip(edges[::2], edges[1::2], strict=True))
