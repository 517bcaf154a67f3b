"""robosuite with Gymnasium's interface. Its own wrapper seeds another generator, and leaves out the success flag."""

import gymnasium
import numpy as np
import robosuite


class Robosuite(gymnasium.Env):
    def __init__(self, **options):
        self.env = robosuite.make(has_offscreen_renderer=False, use_camera_obs=False, **options)
        self.action_space = gymnasium.spaces.Box(*self.env.action_spec, dtype=np.float64)
        self.horizon = self.env.horizon

    def reset(self, *, seed=None, options=None):
        self.env.rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
        return self.env.reset(), {}

    def step(self, action):
        obs, reward, is_over, _ = self.env.step(action)
        return obs, reward, False, is_over, {"is_success": self.env._check_success()}
