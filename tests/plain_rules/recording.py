"""An episode as the rules see it: one that ends at rest stays so until its time limit."""

import numpy as np

BROKEN_OFF = ("policy_error", "unstable")


class Recording:
    """Arrays have N samples, one for time 0 and one after each physics step."""

    def __init__(self, episode, time_limit):
        self.episode = episode
        self.timestep = episode.dense.timestep
        self.joints = episode.meta["joints"]
        self.is_whole = episode.meta["end"] not in BROKEN_OFF
        self.recorded = episode.dense.qpos.shape[1]
        """How many of the samples are in the file."""
        self.count = self.samples_in(time_limit) + 1 if episode.meta["end"] == "done" else self.recorded
        self._source = np.minimum(np.arange(self.count), self.recorded - 1)
        self.qpos = episode.dense.qpos.T[self._source]

    def steps_in(self, seconds):
        """It need not be a whole number."""
        return round(seconds / self.timestep, 6)

    def samples_in(self, seconds):
        return round(seconds / self.timestep)

    def position(self, joint):
        return self.qpos[:, self.episode.meta["coordinates"].index(joint)]

    def velocity(self, joint):
        return self.episode.dense.joint_vel[self.joints.index(joint), self._source]

    def torque(self, joint):
        return self.episode.dense.joint_torque[self.joints.index(joint), self._source]

    def sensor(self, name):
        """As last read at a control step, shape (N, width). None if the episode lacks it."""
        if f"sensors/{name}" not in self.episode.arrays:
            return None
        latest_step = self._source // self.samples_in(self.episode.meta["period"])
        return self.episode[f"sensors/{name}"][latest_step]

    def contacts(self):
        """Each pair of bodies (a, b) that ever touch, with the force on b (N, 3), the load and the impact speed."""
        contacts = self.episode.contacts
        for pair, rows in contacts.pairs.items():
            force, load, impact = np.zeros((self.recorded, 3)), np.zeros(self.recorded), np.zeros(self.count)
            samples = contacts.sample[rows]
            force[samples] = contacts.force[:, rows].T
            load[samples] = contacts.load[rows]
            impact[samples] = contacts.impact[rows]
            yield pair, force[self._source], load[self._source], impact

    def recent_mean(self, values, seconds):
        """Over the physics steps of the last `seconds`. Until so many have passed, over the first that many."""
        window = self.samples_in(seconds)
        last = np.maximum(np.arange(self.count), window)
        return np.mean([values[last - back] for back in range(window)], axis=0)
