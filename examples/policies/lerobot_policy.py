"""A LeRobot checkpoint as a policy. It runs in an interpreter that has that package, and not ours."""

import numpy as np
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors


class Checkpoint:
    """`path` is a folder that `save_pretrained` wrote. The policy file wires each of its input features by name."""

    def __init__(self, path: str, device: str = "cpu") -> None:
        config = PreTrainedConfig.from_pretrained(path)
        config.device = device
        self.model = get_policy_class(config.type).from_pretrained(path, config=config)
        self.before, self.after = make_pre_post_processors(
            config, path, preprocessor_overrides={"device_processor": {"device": device}}
        )

    def reset(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        for part in (self.model, self.before, self.after):
            part.reset()

    @torch.inference_mode()
    def act(self, inputs: dict) -> np.ndarray:
        # Trials take turns in one interpreter, and a policy that samples uses PyTorch's one generator.
        torch.manual_seed(int(self.rng.integers(2**32)))
        batch = {key: value if isinstance(value, str) else torch.tensor(value)[None] for key, value in inputs.items()}
        return self.after(self.model.select_action(self.before(batch)))[0].numpy()
