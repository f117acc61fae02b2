"""Object or not, for each pixel, from the U-Net that `train --preset unet` makes."""

import numpy as np
import torch

from sos_ray.config import LabelSettings
from sos_ray.models.pixelnet.network import load_network
from sos_ray.proposals.priors.kinds import Prior, sampled
from sos_ray.proposals.records import Prepared


def load(settings: LabelSettings, device: torch.device) -> Prior:
    network = load_network(str(settings.prior.source), "unet", device)

    def probability(image: Prepared) -> np.ndarray:
        return network.infer(image.small, 2 * network.field).annotated[0].sigmoid().cpu().numpy()

    return sampled(probability, settings)
