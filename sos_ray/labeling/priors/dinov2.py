"""DINOv2 with registers: its attention as a prior, and its patch features for ranking."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import timm
import torch
from torch import Tensor
from torch.nn import functional as F

from sos_ray import hardware
from sos_ray.config import LabelSettings
from sos_ray.formats.tensors import load_into
from sos_ray.labeling.priors import vit
from sos_ray.labeling.priors.kinds import Prior, sampled
from sos_ray.labeling.records import Prepared


@dataclass(frozen=True)
class Patches:
    size: tuple[int, int]  # of the image
    attention: Tensor  # (heads, rows, columns), from the class token
    features: Tensor  # (rows, columns, width), of unit length
    summary: Tensor  # (width,): the class token, of unit length

    @cached_property
    def rarity(self) -> Tensor:
        """(rows, columns): one over the number of look-alikes of each patch. Small things lead."""
        flat = self.features.flatten(0, 1)
        alike = ((hardware.linear(flat, flat, None) - 1) / 0.15).exp().sum(1)
        return (1 / alike).view(self.features.shape[:2])


def build() -> Any:
    """ViT-S/14 with random weights."""
    return timm.create_model("vit_small_patch14_reg4_dinov2", num_classes=0, dynamic_img_size=True)


class Dinov2:
    def __init__(self, model: Any, settings: LabelSettings, device: torch.device) -> None:
        hardware.for_inference(model, device)
        self.model, self.long_side, self.device = model, settings.dino_size, device
        self.half = settings.precision != "fp32" and hardware.has_bf16(device)
        self._last: tuple[Prepared, Patches] | None = None

    @torch.inference_mode()
    def patches(self, image: Prepared) -> Patches:
        """The last image's are remembered, since the prior and the ranking both ask."""
        if self._last is None or self._last[0] is not image:
            model = self.model
            with torch.autocast(self.device.type, torch.bfloat16, self.half):
                x, rows = vit.last_input(model, image.small, self.long_side)
                attention = vit.class_attention(model, x).unflatten(1, (rows, -1))
                tokens = F.normalize(model.norm(model.blocks[-1](x))[0].float(), dim=1)
            features = tokens[model.num_prefix_tokens :].unflatten(0, (rows, -1))
            self._last = image, Patches(image.size, attention, features, tokens[0])
        return self._last[1]


_LOADED: WeakValueDictionary[Any, Dinov2] = WeakValueDictionary()


def shared(settings: LabelSettings, device: torch.device) -> Dinov2:
    """One model for all who ask with the same settings."""
    key = settings.dinov2, settings.dino_size, settings.precision, device
    if (loaded := _LOADED.get(key)) is None:
        model = load_into(build(), settings.dinov2, "label.dinov2")
        loaded = _LOADED[key] = Dinov2(model, settings, device)
    return loaded


def load(settings: LabelSettings, device: torch.device) -> Prior:
    model = shared(settings, device)
    return sampled(lambda image: model.patches(image).attention.amax(0).cpu().numpy(), settings)
