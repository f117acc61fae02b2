"""The pixel network, as a `Trainable`."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sos_ray.compute.tensors import load_into
from sos_ray.config import TrainSettings
from sos_ray.errors import InputError
from sos_ray.formats import weights
from sos_ray.models.pixelnet.crops import UNANNOTATED, UNCERTAIN, Crops
from sos_ray.models.pixelnet.losses import centre_loss, entity_losses
from sos_ray.models.pixelnet.network import PixelNet, places
from sos_ray.models.trainable import Facts, NetworkConfig, OneOff, Trainee, Transform

_FIELD = 256
_TERMS = ("attraction", "repulsion", "segmentation", "overlap", "centre")
_RATE = 3e-3  # AdamW's, at a batch of 16


def config_for(settings: TrainSettings, facts: Facts) -> dict[str, Any]:
    """The architecture is the start of the weights' name, as timm has it: `resnet18.a1_in1k`."""
    name = settings.backbone or "resnet18"
    architecture = name.rstrip("/").rpartition("/")[2].partition(".")[0]
    if not timm.is_model(architecture):
        raise InputError(f"train.backbone: {architecture} is not an architecture of timm")
    shape = {"architecture": architecture, "features": settings.preset != "unet", "field": _FIELD}
    backbone = settings.backbone and weights.absolute(settings.backbone)
    return {"model": shape, "test_pipeline": None, "backbone": backbone, "base_batch": 16}


def build(config: NetworkConfig, device: torch.device, half: torch.dtype | None) -> Trainee:
    return PixelTrainee(config, device, half)


class PixelTrainee:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    transform: Transform
    max_norm: float | None = 5.0
    one_off = OneOff()

    def __init__(
        self, config: dict[str, Any], device: torch.device, half: torch.dtype | None
    ) -> None:
        self.device, self.half = device, half
        self.model = network = PixelNet(**config["model"])
        self.transform = Crops(config["model"]["field"])
        if config["backbone"]:
            load_into(network.backbone, config["backbone"], "train.backbone")
        self.model.to(device).train()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), _RATE, fused=True)

    def predictor(self, names: Sequence[str]) -> None:
        """Its outputs become objects only through `label --preset bottom-up`."""

    def losses(self, wrapped: nn.Module, samples: list[Any]) -> dict[str, Tensor]:
        """Each term by name, and their sum as `loss`."""
        inputs, entities = (
            torch.stack([sample[key] for sample in samples]).to(self.device)
            for key in ("inputs", "entities")
        )
        with torch.autocast(self.device.type, self.half, enabled=self.half is not None):
            out = wrapped(inputs.contiguous(memory_format=torch.channels_last))
        step = entities.shape[1] // out.annotated.shape[1]
        inside, certain = (
            F.avg_pool2d(pixels.float(), step)
            for pixels in (entities > UNANNOTATED, entities != UNCERTAIN)
        )
        terms = {"annotated": F.binary_cross_entropy_with_logits(out.annotated, inside, certain)}
        if out.features is not None:
            # An output pixel on an object's outline belongs to it: it may end up in the mask.
            coarse = torch.where(certain == 1, F.max_pool2d(entities.float(), step), UNCERTAIN)
            each = [
                entity_losses(features, own, overlap)
                | {"centre": centre_loss(centres, places(centres), own)}
                for own, _, overlap, centres, features in zip(coarse.long(), *out, strict=True)
            ]
            nothing = out.annotated.new_zeros(())
            for name in _TERMS:
                terms[name] = torch.stack([one.get(name, nothing) for one in each]).mean()
        return terms | {"loss": torch.stack(list(terms.values())).sum()}
