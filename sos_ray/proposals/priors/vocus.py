"""VOCUS2 (Frintrop et al., 2015): centre-surround colour contrast on twin pyramids."""

import cv2
import numpy as np
import torch

from sos_ray.config import LabelSettings
from sos_ray.formats import images
from sos_ray.proposals.priors.kinds import Prior, sampled
from sos_ray.proposals.records import Prepared
from sos_ray.proposals.sampling import SAMPLING_SIDE

_CENTRE, _SURROUND = 3, 13
_LEVELS = 5
# From RGB to intensity, red against green, and blue against yellow.
_OPPONENTS = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [-0.5, -0.5, 1]], np.float32)


def saliency(image: Prepared) -> np.ndarray:
    small = images.fit(image.small, SAMPLING_SIDE)
    level: np.ndarray = np.asarray(small, np.float32) / 255 @ _OPPONENTS.T
    total = np.zeros(level.shape[:2], np.float32)
    for _ in range(_LEVELS):
        centre = cv2.GaussianBlur(level, (0, 0), _CENTRE)
        surround = cv2.GaussianBlur(centre, (0, 0), (_SURROUND**2 - _CENTRE**2) ** 0.5)
        # The on-off and the off-on maps of all channels, fused by their mean.
        total += cv2.resize(np.abs(centre - surround).mean(2), small.size)
        level = cv2.pyrDown(level)
    return total


def load(settings: LabelSettings, device: torch.device) -> Prior:
    return sampled(saliency, settings)
