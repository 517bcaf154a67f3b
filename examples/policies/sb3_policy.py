"""A Stable-Baselines3 checkpoint as a policy. It runs in an interpreter that has that package, and not ours."""

import numpy as np
import stable_baselines3


class Checkpoint:
    """The policy file wires `obs`: a vector, or a group for a dict space."""

    def __init__(self, path: str, algorithm: str = "PPO", device: str = "cpu") -> None:
        self.model = getattr(stable_baselines3, algorithm).load(path, device=device)

    def act_batch(self, inputs: dict, ids: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        obs, rows = inputs["obs"], range(len(ids))
        # Row by row, since PyTorch's rounding depends on the size of a batch.
        each = [{key: obs[key][row] for key in obs} if isinstance(obs, dict) else obs[row] for row in rows]
        return np.array([self.model.predict(one, deterministic=True)[0] for one in each])
