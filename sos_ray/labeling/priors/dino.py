"""The paper's prior: where DINO's class token looks in the last layer."""

from functools import partial
from typing import Any

import numpy as np
import timm
import torch

from sos_ray import hardware
from sos_ray.config import LabelSettings
from sos_ray.errors import InputError
from sos_ray.formats import weights
from sos_ray.formats.tensors import read_tensors
from sos_ray.labeling.priors import vit
from sos_ray.labeling.priors.kinds import Prior, sampled
from sos_ray.labeling.records import Prepared


def build(patch: int = 16) -> Any:
    """ViT-S with random weights."""
    return timm.create_model(f"vit_small_patch{patch}_224", num_classes=0, dynamic_img_size=True)


def read(name: str, device: torch.device) -> Any:
    path = weights.fetch(name)
    state = read_tensors(path)
    try:
        model = build(state["patch_embed.proj.weight"].shape[-1])
        model.load_state_dict(state)
    except (KeyError, RuntimeError) as error:
        raise InputError(f"label.dino: {path} does not hold DINO ViT-S/16 or ViT-S/8") from error
    hardware.for_inference(model, device)
    return model


@torch.inference_mode()
def attention(model: Any, long_side: int, image: Prepared) -> np.ndarray:
    """(rows, columns) of patches: the maximum over the heads."""
    x, rows = vit.last_input(model, image.small, long_side)
    return vit.class_attention(model, x).amax(0).view(rows, -1).cpu().numpy()


def load(settings: LabelSettings, device: torch.device) -> Prior:
    return sampled(partial(attention, read(settings.dino, device), settings.dino_size), settings)
