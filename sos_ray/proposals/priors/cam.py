"""The class activation map of ResNet-50's top class."""

from typing import Any

import numpy as np
import timm
import torch

from sos_ray.compute import hardware
from sos_ray.compute.tensors import load_into, normalised
from sos_ray.config import LabelSettings
from sos_ray.proposals.priors.kinds import Prior, sampled
from sos_ray.proposals.records import Prepared

_SIZE = 224, 224
_LEAST_PROBABILITY = 0.2


def load(settings: LabelSettings, device: torch.device) -> Prior:
    model: Any = load_into(timm.create_model("resnet50"), settings.backbones.cam, "label.cam")
    hardware.for_inference(model, device)

    @torch.inference_mode()
    def activation(image: Prepared) -> np.ndarray:
        """The whole image goes in, not a crop, so that the map covers it."""
        features = model.forward_features(normalised(image.small, _SIZE, device))
        probability, top = model.forward_head(features)[0].softmax(0).max(0)
        heat = torch.einsum("c,chw->hw", model.fc.weight[top], features[0])
        return ((heat - heat.min()) * (probability >= _LEAST_PROBABILITY)).cpu().numpy()

    return sampled(activation, settings)
