"""Trains PPO to move a point to the origin, and saves ppo.zip."""

import gymnasium
import numpy as np
from stable_baselines3 import PPO


class Point(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-10, 10, (3,))
    action_space = gymnasium.spaces.Box(-1, 1, (3,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.error, self.steps = self.np_random.normal(0, 0.7, 3), 0
        return self.error.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple:
        self.error, self.steps = self.error - 0.1 * action, self.steps + 1
        return self.error.astype(np.float32), -float(np.linalg.norm(self.error)), False, self.steps == 30, {}


PPO("MlpPolicy", Point(), n_steps=1024, gamma=0.8, seed=0, device="cpu").learn(20_000).save("ppo.zip")
