"""Priors say where to prompt. A new one is a file here, a line in `PRIORS`, and its defaults."""

from collections.abc import Callable

import torch

from sos_ray.config import LabelSettings
from sos_ray.proposals.priors import (
    cam,
    centroids,
    contour,
    dino,
    dinov2,
    grid,
    maps,
    superpixels,
    unet,
    vocus,
)
from sos_ray.proposals.priors.kinds import Prior

PRIORS: dict[str, Callable[[LabelSettings, torch.device], Prior]] = {
    "cam": cam.load,
    "contour": contour.load,
    "deepgaze": maps.load,
    "dino": dino.load,
    "dinov2": dinov2.load,
    "dist": centroids.load_distribution,
    "grid": grid.load,
    "gt": centroids.load_truth,
    "maps": maps.load,
    "spx": superpixels.load,
    "unet": unet.load,
    "vocus2": vocus.load,
}

__all__ = ["PRIORS", "Prior"]
