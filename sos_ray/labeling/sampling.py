"""Prompt points from a prior."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from PIL import Image

from sos_ray.config import LabelSettings
from sos_ray.formats.images import Size, fitted

SAMPLING_SIDE = 640
"""Priors are sampled at this long side, so that the spacing means the same on any image."""


@dataclass(frozen=True)
class Prompts:
    points: np.ndarray  # (n, 2) float32: x and y as shares of the width and the height
    prior: np.ndarray | None = None  # (rows, columns) float32, coarse, for people to look at


NO_PROMPTS = Prompts(np.zeros((0, 2), np.float32))


def from_map(prior: np.ndarray, size: Size, settings: LabelSettings, rng: Generator) -> Prompts:
    """Prompts for an image of `size`, from a map of any size that covers it."""
    coarse = Image.fromarray(prior.astype(np.float32))
    fine = np.asarray(coarse.resize(fitted(size, SAMPLING_SIDE), Image.Resampling.BILINEAR))
    fine = shape_prior(fine, settings.prior_floor, settings.prior_from_minimum)
    return Prompts(sample_points(fine, settings.prompts, settings.prompt_spacing, rng), prior)


def shape_prior(prior: np.ndarray, floor: float, from_minimum: bool) -> np.ndarray:
    """Subtract the minimum if asked to, then zero what is under `floor` times the maximum."""
    prior = prior - prior.min() if from_minimum else prior
    return np.where(prior >= floor * prior.max(), prior, 0)


def sample_points(prior: np.ndarray, count: int, spacing: int, rng: Generator) -> np.ndarray:
    """Draw up to `count` pixel centres, as `Prompts.points`, with `prior` as the probability.

    Each draw removes the square within `spacing` pixels. Every pixel gets one exponential waiting
    time, and the earliest is drawn: that is the same distribution as drawing anew each time, and a
    rounding difference in the prior hardly ever changes a point.
    """
    urgency = prior / np.maximum(rng.standard_exponential(prior.shape, np.float32), 1e-20)
    height, width = prior.shape
    points = []
    for _ in range(count):
        y, x = divmod(int(urgency.argmax()), width)
        if not urgency[y, x] > 0:
            break
        points.append(((x + 0.5) / width, (y + 0.5) / height))
        urgency[max(0, y - spacing) : y + spacing + 1, max(0, x - spacing) : x + spacing + 1] = 0
    return np.array(points, np.float32).reshape(-1, 2)
