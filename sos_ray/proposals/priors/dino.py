"""The paper's prior: where DINO's class token looks in the last layer."""

from typing import Any

import timm
import torch

from sos_ray.compute.tensors import read_tensors
from sos_ray.config import LabelSettings
from sos_ray.errors import InputError
from sos_ray.formats import weights
from sos_ray.proposals.priors.kinds import Prior, sampled
from sos_ray.proposals.priors.vit import Vit


def build(patch: int = 16) -> Any:
    """ViT-S with random weights."""
    return timm.create_model(f"vit_small_patch{patch}_224", num_classes=0, dynamic_img_size=True)


def read(name: str) -> Any:
    path = weights.fetch(name)
    state = read_tensors(path)
    try:
        model = build(state["patch_embed.proj.weight"].shape[-1])
        model.load_state_dict(state)
    except (KeyError, RuntimeError) as error:
        raise InputError(f"label.dino: {path} does not hold DINO ViT-S/16 or ViT-S/8") from error
    return model


def load(settings: LabelSettings, device: torch.device) -> Prior:
    """The maximum over the heads."""
    model = Vit(read(settings.backbones.dino), settings.backbones.dino_size, device)
    return sampled(lambda image: model.look([image])[0][0].amax(0).cpu().numpy(), settings)
