"""The module behind each `train` preset. It has `config_for(settings)` and a `Trainee`."""

from importlib import import_module
from types import ModuleType

from sos_ray.config import TrainSettings

_HOMES = {"mask-rcnn": "detector", "bottom-up": "pixelnet", "unet": "pixelnet"}


def of(settings: TrainSettings) -> ModuleType:
    return import_module(f"sos_ray.{_HOMES[settings.preset]}.training")
