"""No prior: a regular grid, as in SAM's own automatic mode."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image

from sos_ray.config import LabelSettings
from sos_ray.labeling.sampling import Prompts


def load(settings: LabelSettings, device: torch.device) -> Callable[..., Prompts]:
    centres = (np.arange(settings.grid_side, dtype=np.float32) + 0.5) / settings.grid_side
    prompts = Prompts(np.stack(np.meshgrid(centres, centres), -1).reshape(-1, 2))

    def grid(image: Image.Image, rng: np.random.Generator) -> Prompts:
        return prompts

    return grid
