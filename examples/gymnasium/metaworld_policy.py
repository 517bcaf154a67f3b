"""Meta-World's own scripted policies."""

import warnings

import numpy as np
from metaworld.policies import ENV_POLICY_MAP

warnings.filterwarnings("ignore", "Constant.s. may be too high")


class Scripted:
    def __init__(self, task="push-v3"):
        self.policy = ENV_POLICY_MAP[task]()

    def act(self, obs):
        return self.policy.get_action(obs["obs"])

    def act_batch(self, obs, ids, seeds):
        """It keeps no state, so one call to the other interpreter can serve all live trials."""
        return np.array([self.policy.get_action(row) for row in obs["obs"]])
