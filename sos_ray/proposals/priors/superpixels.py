"""The centroid of each Felzenszwalb superpixel."""

import numpy as np
import torch

from sos_ray.config import LabelSettings
from sos_ray.formats import images
from sos_ray.proposals.priors.kinds import Prior
from sos_ray.proposals.records import Prepared
from sos_ray.proposals.sampling import SAMPLING_SIDE, Draws, Prompts

_SCALE = 10_000


def load(settings: LabelSettings, device: torch.device) -> Prior:
    from skimage.segmentation import felzenszwalb

    def centroids(image: Prepared, draws: Draws) -> Prompts:
        small = images.fit(image.small, SAMPLING_SIDE)
        labels = felzenszwalb(np.asarray(small), _SCALE)
        areas = np.bincount(labels.ravel())
        y, x = (np.bincount(labels.ravel(), at.ravel()) / areas for at in np.indices(labels.shape))
        points = (np.stack([x, y], 1) + 0.5) / small.size
        largest = np.argsort(-areas, kind="stable")[: settings.prior.prompts]
        return Prompts(points[largest].astype(np.float32))

    return centroids
