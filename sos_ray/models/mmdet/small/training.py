"""The small detector as something to train."""

import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sos_ray.compute.tensors import load_into, standardised
from sos_ray.models.mmdet.inference import Detector, SmallDetector, built, scale_of
from sos_ray.models.mmdet.small.optimizer import Muon
from sos_ray.models.mmdet.small.samples import (
    Shrink,
    flipped,
    halved,
    jittered,
    truth_for,
    windowed,
)
from sos_ray.models.mmdet.training import ready_to_train
from sos_ray.models.trainable import OneOff, Transform

_WEIGHT_DECAY = 0.05

_View = tuple[str, bool, bool]
"""An image's digest, and whether it is flipped, and halved."""


class SmallTrainee:
    """On a CPU, it keeps the tokens of each view of an image, until `cache_bytes` are full."""

    optimizer: torch.optim.Optimizer
    transform: Transform
    max_norm: float | None = 5.0

    def __init__(
        self, config: dict[str, Any], device: torch.device, half: torch.dtype | None
    ) -> None:
        self.config, self.device, self.half = config, device, half
        self.model = built(config["model"])
        load_into(self.model.backbone.vit, config["backbone"], "train.backbone")
        self.model.roi_head.mask_head.init_weights()
        nn.init.normal_(self.model.roi_head.mask_head.conv_logits.weight, std=0.01)
        ready_to_train(self.model, device, half)
        self.optimizer = Muon(self.model, config["lr"], _WEIGHT_DECAY, half == torch.bfloat16)
        self.transform = Shrink(scale_of(config["test_pipeline"]))
        self.one_off = OneOff()
        self._kept: dict[_View, Tensor] = {}
        self._room = 0 if device.type == "cuda" else config["cache_bytes"]

    def losses(self, wrapped: nn.Module, samples: list[Any]) -> dict[str, Tensor]:
        (sample,), is_flipped = samples, bool(torch.rand(()) < 0.5)
        if self.device.type == "cpu" and not self.config["both_ways"]:
            is_flipped = sample["digest"] < "8"  # half of the images, and always the same half
        image = standardised(sample["pixels"], self.device)
        if is_flipped:
            sample, image = flipped(sample), image.flip(3)
        if is_halved := bool(torch.rand(()) < self.config["halved"]):
            sample, image = halved(sample, image)
        tokens = self._tokens((sample["digest"], is_flipped, is_halved), image)
        if self.device.type == "cpu":  # a GPU takes no longer for the whole
            sample, image, tokens = windowed(sample, image, tokens, self.config["window"])
        image, tokens = jittered(image), tokens.to(self.half or torch.float32)
        tokens = nn.functional.dropout2d(tokens, self.config["dropout"])
        terms = wrapped((image, tokens), [truth_for(sample, image)], mode="loss")
        return self.model.parse_losses(terms)[1]

    def _tokens(self, key: _View, image: Tensor) -> Tensor:
        if (tokens := self._kept.get(key)) is None:
            started = time.monotonic()
            with torch.autocast(self.device.type, self.half, enabled=self.half is not None):
                tokens = self.model.backbone.tokens(image).to(self.half or torch.float16)
            if tokens.nbytes <= self._room:
                self._kept[key], self._room = tokens, self._room - tokens.nbytes
                spent, count = self.one_off.spent + time.monotonic() - started, len(self._kept)
                to_come = min(self.config["views"] - count, self._room // tokens.nbytes)
                self.one_off = OneOff(spent, spent / count * to_come)
        return tokens

    def predictor(self, names: Sequence[str]) -> Detector:
        return SmallDetector(self.model, self.config["test_pipeline"], names)
