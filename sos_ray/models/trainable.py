"""The interface between a network and the training loop. A new network adds a line to `of`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from PIL import Image

from sos_ray.config import TrainSettings
from sos_ray.models.examples import Instance

if TYPE_CHECKING:
    import torch

    from sos_ray.models.mmdet.inference import Detector

NetworkConfig = dict[str, Any]
"""Plain data, whose `repr` is part of a model's fingerprint. Every network's has these keys:

- `model` and `test_pipeline`: what is stored with the weights, to build the network again;
- `backbone`: the name of the weights to start from, or None;
- `base_batch`: the batch size that the optimizer's learning rate is meant for.
"""

Transform = Callable[[Image.Image, list[Instance]], dict[str, Any] | None]
"""Makes a sample, or rejects the example. It is pickled.

A sample that gives its size as `bytes` is the same every time, and may be kept.
"""


class Facts(NamedTuple):
    """What a network needs to know of the training data."""

    images: int = 1  # a tile counts as one
    classes: int = 0  # where they are kept
    most_objects: int = 1  # in one image
    large_object: float = 1  # the length of a large one, in short sides of its image
    has_unnamed: bool = False  # pseudo annotations, which miss most objects and hold mistakes
    has_pseudo: bool = False  # annotations of any kind: named ones miss objects too


class OneOff(NamedTuple):
    """Seconds of work that is done once for each image, and so says nothing of the later pace."""

    spent: float = 0
    ahead: float = 0


class Trainee(Protocol):
    """A network in training, on one worker."""

    model: "torch.nn.Module"
    optimizer: "torch.optim.Optimizer"
    transform: Transform
    max_norm: float | None  # of the gradient
    one_off: OneOff

    def losses(self, wrapped: "torch.nn.Module", samples: list[Any]) -> dict[str, "torch.Tensor"]:
        """Each term by name, and their sum as `loss`. `wrapped` is `model`, perhaps in DDP."""

    def predictor(self, names: Sequence[str]) -> "Detector | None":
        """What finds objects with today's weights, if the network can. `names` are its classes."""


class Trainable(Protocol):
    """A kind of network: a module with these two functions."""

    def config_for(self, settings: TrainSettings, facts: Facts) -> NetworkConfig:
        """Called once, on the driver. It refuses settings that the network cannot take."""

    def build(
        self, config: NetworkConfig, device: "torch.device", half: "torch.dtype | None"
    ) -> Trainee:
        """Called on each worker. `half` is the type of mixed precision."""


def of(settings: TrainSettings) -> Trainable:
    if settings.preset == "dinov2":
        from sos_ray.models.mmdet import small

        return small
    if settings.is_detector:
        from sos_ray.models import mmdet

        return mmdet
    from sos_ray.models.pixelnet import training

    return training
