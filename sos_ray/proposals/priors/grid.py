"""No prior: a regular grid, as in SAM's own automatic mode."""

import numpy as np
import torch

from sos_ray.config import LabelSettings
from sos_ray.proposals.priors.kinds import Prior
from sos_ray.proposals.sampling import Prompts


def load(settings: LabelSettings, device: torch.device) -> Prior:
    centres = (
        np.arange(settings.prior.grid_side, dtype=np.float32) + 0.5
    ) / settings.prior.grid_side
    prompts = Prompts(np.stack(np.meshgrid(centres, centres), -1).reshape(-1, 2))
    return lambda image, draws: prompts
