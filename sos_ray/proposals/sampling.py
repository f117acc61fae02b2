"""Prompt points from a prior."""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from sos_ray.config.label import PriorSettings
from sos_ray.formats.images import Size, fitted

SAMPLING_SIDE = 640
"""Priors are sampled at this long side, so that the spacing means the same on any image."""


@dataclass(frozen=True)
class Prompts:
    points: np.ndarray  # (n, 2) float32: x and y as shares of the width and the height
    prior: np.ndarray | None = None  # (rows, columns) float32, coarse, for people to look at


NO_PROMPTS = Prompts(np.zeros((0, 2), np.float32))


class Draws:
    """A seeded stream of exponential waiting times. Drawing some `ahead` changes none of them."""

    def __init__(self, seed: int | list[int], ahead: int = 0) -> None:
        self._rng, self._ready = np.random.default_rng(seed), np.zeros(0, np.float32)
        self._ready = self.take(ahead)

    def take(self, count: int) -> np.ndarray:
        """(count,) float32, all above 0."""
        taken, self._ready = self._ready[:count], self._ready[count:]
        if len(taken) == count:
            return taken
        more = self._rng.standard_exponential(count - len(taken), np.float32).clip(1e-20)
        return np.concatenate([taken, more]) if len(taken) else more


def pixels_at(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(n,): where `Prompts.points` lie in a flattened array of `shape`."""
    return np.ravel_multi_index((points[:, ::-1] * shape).astype(int).T, shape, "clip")


def from_map(prior: np.ndarray, size: Size, settings: PriorSettings, draws: Draws) -> Prompts:
    """Prompts for an image of `size`, from a map of any size that covers it."""
    fine, (width, height) = prior.astype(np.float32), fitted(size, SAMPLING_SIDE)
    if fine.shape[0] <= height and fine.shape[1] <= width:
        fine = np.asarray(cv2.resize(fine, (width, height)))
    else:  # Pillow is slower, but it smooths what it shrinks
        fine = np.asarray(Image.fromarray(fine).resize((width, height), Image.Resampling.BILINEAR))
    fine = shape_prior(fine, settings.floor, settings.from_minimum)
    return Prompts(sample_points(fine, settings.prompts, settings.spacing, draws), prior)


def shape_prior(prior: np.ndarray, floor: float, from_minimum: bool) -> np.ndarray:
    """Subtract the minimum if asked to, then zero what is under `floor` times the maximum."""
    prior = prior - prior.min() if from_minimum else prior
    return prior * (prior >= floor * prior.max()) if floor else prior


def sample_points(prior: np.ndarray, count: int, spacing: int, draws: Draws) -> np.ndarray:
    """Draw up to `count` pixel centres, as `Prompts.points`, with `prior` as the probability.

    Each draw removes the square within `spacing` pixels. Every pixel gets one exponential waiting
    time, and the earliest is drawn: that is the same distribution as drawing anew each time, and a
    rounding difference in the prior hardly ever changes a point.
    """
    urgency = prior / draws.take(prior.size).reshape(prior.shape)
    height, width = prior.shape
    points = []
    for _ in range(count):
        y, x = divmod(int(urgency.argmax()), width)
        if not urgency[y, x] > 0:
            break
        points.append(((x + 0.5) / width, (y + 0.5) / height))
        urgency[max(0, y - spacing) : y + spacing + 1, max(0, x - spacing) : x + spacing + 1] = 0
    return np.array(points, np.float32).reshape(-1, 2)
