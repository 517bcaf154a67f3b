"""The recorded contacts as arrays over all N samples, and what follows from them: support, grasps and rest."""

import itertools

import numpy as np

from plain_rules.memo import remembered

FORCE_WINDOW = 0.02
REST_WINDOW = 0.05
REST_SPEED = 0.01
CARRIED_SHARE = 0.25
GRIP_FORCE = 0.1


class Touch:
    def __init__(self, motion, contacts):
        self.motion = motion
        self.things = motion.things
        self.partners = {}
        """By body, the bodies that it ever touches."""
        self._loads, self._impacts, self._forces = {}, {}, {}
        for (a, b), rows in contacts.pairs.items():
            samples = contacts.sample[rows]
            for source, target, sign in ((a, b, 1), (b, a, -1)):
                self.partners.setdefault(target, []).append(source)
                self._loads[source, target] = self._spread(samples, contacts.load[rows])
                self._impacts[source, target] = self._spread(samples, contacts.impact[rows])
                self._forces[source, target] = self._spread(samples, sign * contacts.force[:, rows].T)

    def load(self, one, other):
        """The sizes of the forces between two bodies, added up. Newtons, shape (N,)."""
        return self._loads.get((one, other), np.zeros(self.motion.count))

    def impact_speed(self, one, other):
        return self._impacts.get((one, other), np.zeros(self.motion.count))

    def touches(self, body, others):
        return sum((self.load(body, other) for other in others), np.zeros(self.motion.count)) > 0

    def others(self, thing):
        """The bodies outside a thing that ever touch it."""
        partners = {partner for body in thing.bodies for partner in self.partners.get(body, [])}
        return tuple(sorted(partners - set(thing.bodies)))

    @remembered
    def mean_force(self, sources, thing):
        """The net force of some bodies on a thing, averaged over the last 20 ms. Newtons, shape (N, 3)."""
        force = np.zeros((self.motion.count, 3))
        for pair in itertools.product(sources, thing.bodies):
            force += self._forces.get(pair, 0)
        window = self.motion.samples_in(FORCE_WINDOW)
        earlier = [np.pad(force, ((back, 0), (0, 0)))[: len(force)] for back in range(window)]
        return np.mean(earlier, axis=0)

    def carries(self, sources, thing):
        """Whether some bodies bear a quarter of a thing's weight."""
        model = self.things.model
        weight = sum(model.body(body).mass[0] for body in thing.bodies) * -model.opt.gravity[2]
        return self.mean_force(sources, thing)[:, 2] >= CARRIED_SHARE * weight

    @remembered
    def is_grasped(self, thing, robot):
        fingers = self.things.fingers(robot)
        first, second = (self.mean_force(finger, thing) for finger in fingers)
        first_size, second_size = np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1)
        both_press = (first_size >= GRIP_FORCE) & (second_size >= GRIP_FORCE)
        cosine = (first * second).sum(axis=1) / np.maximum(first_size * second_size, 1e-30)
        the_rest = tuple(body for body in self.others(thing) if body not in fingers[0] + fingers[1])
        least_angle = np.where(self.carries(the_rest, thing), 120, 75)
        return both_press & (cosine < np.cos(np.radians(least_angle)))

    @remembered
    def is_at_rest(self, thing, slack):
        back = self.motion.samples_in(REST_WINDOW)
        if thing.kind == "tool":
            centre = self.motion.centre(thing)
            move = np.linalg.norm(centre - centre[np.maximum(np.arange(len(centre)) - back, 0)], axis=1)
        else:
            move = np.max([self.motion.farthest_move(body, back, slack) for body in thing.bodies], axis=0)
        seconds = np.clip(np.arange(self.motion.count), 1, back) * self.motion.timestep
        return move / seconds < REST_SPEED

    def _spread(self, samples, values):
        spread = np.zeros((self.motion.count, *values.shape[1:]))
        spread[samples] = values
        return spread
