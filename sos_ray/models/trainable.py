"""The interface between a network and the training loop. A new network adds a line to `of`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from PIL import Image

from sos_ray.config import TrainSettings
from sos_ray.models.examples import Instance
from sos_ray.table import MaskTable

if TYPE_CHECKING:
    import torch

NetworkConfig = dict[str, Any]
"""Plain data, whose `repr` is part of a model's fingerprint. Every network's has these keys:

- `model` and `test_pipeline`: what is stored with the weights, to build the network again;
- `backbone`: the name of the weights to start from, or None;
- `base_batch`: the batch size that the optimizer's learning rate is meant for.
"""

Transform = Callable[[Image.Image, list[Instance]], dict[str, Any] | None]
"""Makes a sample, whose `inputs` are (3, height, width), or rejects the example. It is pickled."""


class Trainee(Protocol):
    """A network in training, on one worker."""

    model: "torch.nn.Module"
    optimizer: "torch.optim.Optimizer"
    transform: Transform
    max_norm: float | None  # of the gradient

    def losses(self, wrapped: "torch.nn.Module", samples: list[Any]) -> dict[str, "torch.Tensor"]:
        """Each term by name, and their sum as `loss`. `wrapped` is `model`, perhaps in DDP."""

    def predictor(self) -> Callable[[Image.Image], MaskTable] | None:
        """What finds an image's objects with today's weights, if the network can by itself."""


class Trainable(Protocol):
    """A kind of network: a module with these two functions."""

    def config_for(self, settings: TrainSettings) -> NetworkConfig:
        """Called once, on the driver. It refuses settings that the network cannot take."""

    def build(
        self, config: NetworkConfig, device: "torch.device", half: "torch.dtype | None"
    ) -> Trainee:
        """Called on each worker. `half` is the type of mixed precision."""


def of(settings: TrainSettings) -> Trainable:
    if settings.preset == "mask-rcnn":
        from sos_ray.models import mmdet

        return mmdet
    from sos_ray.models.pixelnet import training

    return training
