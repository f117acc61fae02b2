"""A wide search for candidates: later prompts go where the earlier ones have found little."""

from collections import Counter
from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from sos_ray import masks
from sos_ray.config import LabelSettings
from sos_ray.labeling import selection
from sos_ray.labeling.candidates import Candidates
from sos_ray.labeling.priors.dinov2 import Patches
from sos_ray.labeling.ranking.features import describe, pixels_at
from sos_ray.labeling.records import Labels, Mask
from sos_ray.labeling.sampling import Prompts, from_map

_ROUNDS = 3
_SPACING = 10


def search(
    segment: Callable[[np.ndarray], Candidates],
    first: Prompts,
    patches: Patches,
    settings: LabelSettings,
    rng: Generator,
    dropped: Counter[str],
) -> Labels:
    """Every distinct mask, with its features. `segment` turns points into candidates."""
    points, found = first.points, segment(first.points)
    interest = (patches.attention.amax(0) * patches.rarity).cpu().numpy()
    for share in np.array_split(np.arange(settings.later_prompts), _ROUNDS):
        rules = {"prompts": len(share), "prompt_spacing": _SPACING, "prior_floor": 0}
        prior = _unexplored(found, points, interest)
        more = from_map(prior, patches.size, settings.model_copy(update=rules), rng).points
        found.extend(segment(more), len(points))
        points = np.concatenate([points, more])
    kept = selection.distinct(
        found.scores, found.coarse, found.enlarged, settings.max_overlap, dropped
    )
    columns = describe(found, list(kept), points, patches).values() if kept else []
    features = np.array(list(columns), np.float32).T
    chosen = [
        Mask(rle, min(1.0, found.scores[index]), found.slots[index] // 3, features=row)
        for (index, rle), row in zip(kept.items(), features, strict=True)
    ]
    return Labels(chosen, Prompts(points, first.prior), dropped)


def _unexplored(found: Candidates, points: np.ndarray, interest: np.ndarray) -> np.ndarray:
    """`interest` at the coarse masks' size, damped by the prompts in each pixel's smallest mask."""
    asked = np.zeros(found.shape, np.float32)
    y, x = pixels_at(points, found.shape)
    np.add.at(asked, (y, x), 1)
    counts = np.zeros(found.shape, np.float32)
    for index in np.argsort(-masks.areas(found.coarse), kind="stable"):
        left, top, inside = masks.decode_box(found.coarse[index])
        box = np.s_[top : top + inside.shape[0], left : left + inside.shape[1]]
        np.copyto(counts[box], (asked[box] * inside).sum(), where=inside > 0)
    damping = 1 / (1 + 3 * np.sqrt(counts)) * (cv2.dilate(asked, np.ones((5, 5))) == 0)
    return cv2.resize(interest, found.shape[::-1]) * damping
