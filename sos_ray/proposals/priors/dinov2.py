"""DINOv2 with registers: its attention as a prior, and its patch features for ranking."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import timm
import torch
from torch import Tensor

from sos_ray.compute import hardware
from sos_ray.compute.tensors import load_into
from sos_ray.config import LabelSettings
from sos_ray.proposals.priors.kinds import Prior, sampled
from sos_ray.proposals.priors.vit import Vit
from sos_ray.proposals.records import Prepared


@dataclass(frozen=True)
class Patches:
    attention: Tensor  # (heads, rows, columns), from the class token
    features: Tensor  # (rows, columns, width), of unit length
    summary: Tensor  # (width,): the class token, of unit length

    @cached_property
    def rarity(self) -> Tensor:
        """(rows, columns): one over the number of look-alikes of each patch. Small things lead."""
        flat = self.features.flatten(0, 1)
        alike = ((hardware.linear(flat, flat, None) - 1) / 0.15).exp().sum(1)
        return (1 / alike).view(self.features.shape[:2])

    @property
    def variety(self) -> float:
        """About how many looks the picture holds: its patches, over a usual one's look-alikes."""
        return float(self.rarity.log().mean().exp()) * self.rarity.numel()


def build() -> Any:
    """ViT-S/14 with random weights."""
    return timm.create_model("vit_small_patch14_reg4_dinov2", num_classes=0, dynamic_img_size=True)


class Dinov2(Vit):
    def __init__(self, model: Any, settings: LabelSettings, device: torch.device) -> None:
        precision: str = settings.precision
        if precision not in ("fp32", "fp16"):
            precision = hardware.half_precision(device)
        dtype = hardware.FLOAT_TYPES[precision]
        super().__init__(model, settings.backbones.dino_size, device, dtype)
        self._last: dict[int, tuple[Prepared, Patches]] = {}  # by `id`

    def patches(self, batch: list[Prepared]) -> list[Patches]:
        """The last batch's are remembered: the prior, the features and the vectors all ask."""
        if any(id(image) not in self._last for image in batch):
            seen = zip(batch, self.look(batch), strict=True)
            self._last = {id(image): (image, Patches(*parts)) for image, parts in seen}
        return [self._last[id(image)][1] for image in batch]


_LOADED: WeakValueDictionary[Any, Dinov2] = WeakValueDictionary()


def shared(settings: LabelSettings, device: torch.device) -> Dinov2:
    """One model for all who ask with the same settings."""
    key = settings.backbones.dinov2, settings.backbones.dino_size, settings.precision, device
    if (loaded := _LOADED.get(key)) is None:
        with torch.device("meta"):  # random weights take time, and all are replaced
            empty = build()
        model = load_into(empty.to_empty(device="cpu"), settings.backbones.dinov2, "label.dinov2")
        loaded = _LOADED[key] = Dinov2(model, settings, device)
    return loaded


def prior(model: Dinov2, settings: LabelSettings) -> Prior:
    """The maximum over the heads."""
    return sampled(
        lambda image: model.patches([image])[0].attention.amax(0).cpu().numpy(), settings
    )


def load(settings: LabelSettings, device: torch.device) -> Prior:
    return prior(shared(settings, device), settings)
