"""The detector as something to train: its model, optimizer and losses."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.dataset import pseudo_collate
from mmengine.optim import build_optim_wrapper
from mmengine.runner import load_checkpoint
from torch import Tensor, nn

from sos_ray.compute.tensors import load_into
from sos_ray.errors import InputError
from sos_ray.models import trainable
from sos_ray.models.mmdet.inference import Detector, StockDetector, built
from sos_ray.models.mmdet.instances import UNKNOWN
from sos_ray.models.mmdet.precision import speed_up
from sos_ray.models.mmdet.samples import Transform


class _KnownMasksOnly(nn.Module):
    """A mask loss that leaves out the objects which have only a box."""

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, logits: Tensor, targets: Tensor, labels: Tensor) -> Tensor:
        known = targets[:, 0, 0] != UNKNOWN
        if not known.any():
            return logits.sum()[None] * 0
        return self.loss(logits[known], targets[known], labels[known])


def ready_to_train(model: nn.Module, device: torch.device, half: torch.dtype | None) -> None:
    for head in list(model.modules()):
        loss: Any = getattr(head, "loss_mask", None)
        if getattr(loss, "use_mask", False):
            head.loss_mask = _KnownMasksOnly(loss)
    speed_up(model.to(device).train(), device, half)


class DetectorTrainee:
    transform: trainable.Transform
    one_off = trainable.OneOff()

    def __init__(
        self, config: dict[str, Any], device: torch.device, half: torch.dtype | None
    ) -> None:
        """`half` is the type of mixed precision."""
        try:
            self.model = built(config["model"], config["custom_imports"])
            self.transform = Transform(config["train_pipeline"], config["custom_imports"])
            self.transform.check()
        except (KeyError, TypeError, ValueError, AssertionError, ImportError) as error:
            raise InputError(f"train.mmdet_config: {error!r}") from error
        self._test_pipeline = config["test_pipeline"]
        self.model.init_weights()
        if config["backbone"]:
            load_into(self.model.backbone, config["backbone"], "train.backbone")
        if config["load_from"]:
            load_checkpoint(self.model, config["load_from"], map_location="cpu")
        ready_to_train(self.model, device, half)
        wrapper = {k: v for k, v in config["optim_wrapper"].items() if k in _OPTIMIZER_KEYS}
        self.optimizer = build_optim_wrapper(self.model, ConfigDict(wrapper)).optimizer
        self.max_norm = (config["optim_wrapper"].get("clip_grad") or {}).get("max_norm")

    def losses(self, wrapped: nn.Module, samples: list[Any]) -> dict[str, Tensor]:
        """Each term by name, and their sum as `loss`. `wrapped` is the model, perhaps in DDP."""
        batch = self.model.data_preprocessor(pseudo_collate(samples), training=True)
        return self.model.parse_losses(wrapped(**batch, mode="loss"))[1]

    def predictor(self, names: Sequence[str]) -> Detector:
        return StockDetector(self.model, self._test_pipeline, names)


_OPTIMIZER_KEYS = ("optimizer", "paramwise_cfg", "constructor")
