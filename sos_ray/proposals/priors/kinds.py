"""The interface of a prior, and the part that all priors with a map share."""

from collections.abc import Callable

import numpy as np

from sos_ray.config import LabelSettings
from sos_ray.proposals.records import Prepared
from sos_ray.proposals.sampling import Draws, Prompts, from_map

Prior = Callable[[Prepared, Draws], Prompts]


def sampled(measure: Callable[[Prepared], np.ndarray], settings: LabelSettings) -> Prior:
    """The prior that draws its points from the map, (rows, columns), that `measure` gives."""
    return lambda image, draws: from_map(measure(image), image.size, settings.prior, draws)
