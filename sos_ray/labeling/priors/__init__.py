"""Priors say where to prompt. A new one is a file here and a line in `PRIORS`."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from PIL import Image

from sos_ray.config import LabelSettings
from sos_ray.labeling.priors import dino, grid
from sos_ray.labeling.sampling import Prompts


class Prior(Protocol):
    def __call__(self, image: Image.Image, rng: np.random.Generator) -> Prompts: ...


PRIORS: dict[str, Callable[[LabelSettings, torch.device], Prior]] = {
    "dino": dino.load,
    "grid": grid.load,
}
