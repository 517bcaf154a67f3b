"""Meta-World's own scripted policies."""

import warnings

from metaworld.policies import ENV_POLICY_MAP

warnings.filterwarnings("ignore", "Constant.s. may be too high")


class Scripted:
    def __init__(self, task="push-v3"):
        self.policy = ENV_POLICY_MAP[task]()

    def act(self, obs):
        return self.policy.get_action(obs["obs"])
