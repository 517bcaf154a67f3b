"""Saves a small ACT policy with random weights in the folder `act`, as training would."""

import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.factory import make_pre_post_processors

torch.manual_seed(0)
config = ACTConfig(
    input_features={
        "observation.state": PolicyFeature(FeatureType.STATE, (8,)),
        "observation.images.front": PolicyFeature(FeatureType.VISUAL, (3, 48, 64)),
    },
    output_features={"action": PolicyFeature(FeatureType.ACTION, (7,))},
    chunk_size=10,
    n_action_steps=5,
    dim_model=32,
    dim_feedforward=64,
    n_encoder_layers=1,
    use_vae=False,
    pretrained_backbone_weights=None,
    device="cpu",
)
statistics = {
    "observation.state": {"mean": torch.zeros(8), "std": torch.ones(8)},
    "observation.images.front": {"mean": torch.full((3, 1, 1), 0.5), "std": torch.full((3, 1, 1), 0.25)},
    "action": {"mean": torch.tensor([0.0] * 6 + [0.5]), "std": torch.full((7,), 0.003)},
}
for part in (ACTPolicy(config), *make_pre_post_processors(config, dataset_stats=statistics)):
    part.save_pretrained("act")
