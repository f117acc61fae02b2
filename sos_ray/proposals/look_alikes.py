"""Prompts for a crowded image: the places that look like an object, and have no mask yet."""

import numpy as np
import torch
from torch.nn import functional as F

from sos_ray.compute import hardware
from sos_ray.proposals.candidates import Candidates
from sos_ray.proposals.priors.dinov2 import Patches
from sos_ray.proposals.sampling import NO_PROMPTS, pixels_at

_LARGEST_SHARE = 0.04  # of the picture, for a mask whose look-alikes are sought
_LEAST_PATCHES = 0.3
_LEAST_LIKENESS = 0.75  # a cosine
_FAR_LARGER = 4  # in area: a mask that is so is not of the look-alike, but of what holds it


def points(found: Candidates, good: np.ndarray, patches: Patches, most: int) -> np.ndarray:
    """Up to `most` of `Prompts.points`, the likeliest first. `good` are indices into `found`."""
    rows, columns, _ = patches.features.shape
    shares = np.diag(found.shared_areas())[good] / np.prod(found.shape)
    seeds = good[(shares <= _LARGEST_SHARE) & (shares * rows * columns >= _LEAST_PATCHES)]
    if not len(seeds):
        return NO_PROMPTS.points
    heat, chosen = _likeness(found, seeds, patches), list[tuple[int, int]]()
    heat.flat[pixels_at(found.points, heat.shape)] = 0
    while len(chosen) < most and heat.max() >= _LEAST_LIKENESS:
        y, x = divmod(int(heat.argmax()), columns)
        chosen.append((x, y))
        heat[max(0, y - 1) : y + 2, max(0, x - 1) : x + 2] = 0
    return ((np.reshape(chosen, (-1, 2)) + 0.5) / (columns, rows)).astype(np.float32)


def _likeness(found: Candidates, seeds: np.ndarray, patches: Patches) -> np.ndarray:
    """(rows, columns): where the likeness to a seed peaks and no mask of its size is, its value."""
    (rows, columns, _), features = patches.features.shape, patches.features.flatten(0, 1)
    grid = rows, columns
    cover = F.adaptive_avg_pool2d((found.picture(found.logits) > 0).float(), grid).flatten(1)
    areas = cover.sum(1, keepdim=True)
    smallest = areas.where(cover > 0.3 * cover.amax(1, keepdim=True), torch.inf).amin(0)
    own = hardware.upload(seeds, cover.device)
    alike = F.normalize(cover[own] ** 2 @ features) @ features.T
    is_peak = alike == F.max_pool2d(alike.view(-1, *grid), 3, 1, 1).flatten(1)
    return (
        (alike * (is_peak & (smallest > _FAR_LARGER * areas[own]))).amax(0).view(grid).cpu().numpy()
    )
