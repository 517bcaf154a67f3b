"""The recorded contacts as arrays over all N samples, and what follows from them: support and grasps."""

from collections import defaultdict

import numpy as np

from plain_rules.memo import remembered

FORCE_WINDOW = 0.02
CARRIED_SHARE = 0.25
GRIP_FORCE = 0.1


class Touch:
    """Bodies go by name, as do objects, each of which is one body."""

    def __init__(self, things, recording):
        self.things = things
        self.recording = recording
        self.partners = defaultdict(list)
        """By body, the bodies that it ever touches."""
        self._forces, self._loads, self._impacts = {}, {}, {}
        self._none = np.zeros(recording.count)
        for (a, b), force, load, impact in recording.contacts():
            for source, target, sign in ((a, b, 1), (b, a, -1)):
                self.partners[target].append(source)
                self._forces[source, target] = sign * force
                self._loads[source, target] = load
                self._impacts[source, target] = impact

    def load(self, one, other):
        """The sizes of the forces between two bodies, added up. Newtons, shape (N,)."""
        return self._loads.get((one, other), self._none)

    def impact_speed(self, one, other):
        return self._impacts.get((one, other), self._none)

    def touches(self, sources, body):
        return sum((self.load(source, body) for source in sources), self._none) > 0

    def touched_lately(self, sources, body):
        """In the last 20 ms."""
        return self.recording.recent_mean(self.touches(sources, body), FORCE_WINDOW) > 0

    def surroundings(self, body):
        """The bodies that ever touch one, apart from the robots' links."""
        return [partner for partner in self.partners[body] if partner not in self.things.links]

    def force(self, sources, body):
        """The net force of some bodies on one. Newtons, shape (N, 3)."""
        return sum((self._forces.get((source, body), 0) for source in sources), np.zeros((self.recording.count, 3)))

    def mean_force(self, sources, body):
        return self.recording.recent_mean(self.force(sources, body), FORCE_WINDOW)

    def share_carried(self, sources, body):
        """Of a body's weight, averaged over the last 20 ms."""
        return self.mean_force(sources, body)[:, 2] / self.weight(body)

    def weight(self, body):
        model = self.things.model
        return model.body(body).mass[0] * -model.opt.gravity[2]

    @remembered
    def is_grasped(self, body, robot):
        first, second = (self.mean_force(finger, body) for finger in self.things.fingers(robot))
        first_size, second_size = np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1)
        both_press = (first_size >= GRIP_FORCE) & (second_size >= GRIP_FORCE)
        cosine = (first * second).sum(axis=1) / np.maximum(first_size * second_size, 1e-30)
        least_angle = np.where(self.touched_lately(self.surroundings(body), body), 120, 75)
        return both_press & (cosine < np.cos(np.radians(least_angle)))
