"""The density of edges."""

from collections.abc import Callable

import cv2
import numpy as np
import torch

from sos_ray.config import LabelSettings
from sos_ray.errors import InputError
from sos_ray.formats import images
from sos_ray.proposals.priors.kinds import Prior, sampled
from sos_ray.proposals.records import Prepared
from sos_ray.proposals.sampling import SAMPLING_SIDE
from sos_ray.storage import Location

_SIGMA = 20


def _colour_gradient(rgb: np.ndarray) -> np.ndarray:
    """The substitute for the structured forest: the Sobel magnitude in Lab."""
    lab = cv2.GaussianBlur(cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab), (0, 0), 2)
    squares = cv2.Sobel(lab, cv2.CV_32F, 1, 0) ** 2 + cv2.Sobel(lab, cv2.CV_32F, 0, 1) ** 2
    return np.sqrt(squares.sum(2))


def _structured_forest(source: str) -> Callable[[np.ndarray], np.ndarray]:
    if (extras := getattr(cv2, "ximgproc", None)) is None:
        raise InputError(
            "label.prior_source: a structured forest needs opencv-contrib-python-headless"
        )
    with Location.of(source).local_copy() as path:
        try:
            return extras.createStructuredEdgeDetection(str(path)).detectEdges
        except (cv2.error, SystemError) as error:
            raise InputError(f"label.prior_source: {source} is no structured forest") from error


def load(settings: LabelSettings, device: torch.device) -> Prior:
    edges = _structured_forest(settings.prior.source) if settings.prior.source else _colour_gradient

    def density(image: Prepared) -> np.ndarray:
        rgb = np.asarray(images.fit(image.small, SAMPLING_SIDE), np.float32) / 255
        return cv2.GaussianBlur(edges(rgb), (0, 0), _SIGMA)

    return sampled(density, settings)
