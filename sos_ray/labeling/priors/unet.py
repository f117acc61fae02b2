"""Object or not, for each pixel, from the U-Net that `train --preset unet` makes."""

import numpy as np
import torch

from sos_ray.config import LabelSettings
from sos_ray.labeling.priors.kinds import Prior, sampled
from sos_ray.labeling.records import Prepared
from sos_ray.pixelnet.network import load_network


def load(settings: LabelSettings, device: torch.device) -> Prior:
    network = load_network(str(settings.prior_source), "unet", device)

    def probability(image: Prepared) -> np.ndarray:
        return network.infer(image.small, 2 * network.field).annotated[0].sigmoid().cpu().numpy()

    return sampled(probability, settings)
