"""MMDetection's Mask R-CNN, as a `Trainable`. No other package imports mmdet, mmengine or mmcv."""

from typing import TYPE_CHECKING

from sos_ray.config import TrainSettings
from sos_ray.models.mmdet import ops
from sos_ray.models.trainable import Facts, NetworkConfig, Trainee

if TYPE_CHECKING:
    import torch

ops.install()


def config_for(settings: TrainSettings, facts: Facts) -> NetworkConfig:
    from sos_ray.models.mmdet import configs

    return configs.config_for(settings, max(1, facts.classes))


def build(config: NetworkConfig, device: "torch.device", half: "torch.dtype | None") -> Trainee:
    """The driver calls just `config_for`, and is spared the seconds that these imports take."""
    from sos_ray.models.mmdet.training import DetectorTrainee

    return DetectorTrainee(config, device, half)
