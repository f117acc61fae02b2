"""What both kinds of AP share: COCO's thresholds and sizes, overlaps, and the precision curve."""

import numpy as np

from sos_ray import masks
from sos_ray.evaluation.truth import Truth
from sos_ray.formats.coco import Annotation
from sos_ray.table import MaskTable

THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
SIZES = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}


def overlaps_of(found: MaskTable, most: int, objects: list[Annotation], truth: Truth) -> np.ndarray:
    """For the first `most` masks. One of which no object's box could hold half is left at 0."""
    around = masks.one_pixel_wider(np.array([each.box for each in objects], float).reshape(-1, 4))
    held = masks.box_intersections(found.boxes[:most], around)
    near = np.flatnonzero((held >= THRESHOLDS[0] * found.areas[:most, None]).any(1))
    overlaps = np.zeros(held.shape)
    if len(near):
        overlaps[near] = truth.overlaps([found.rle(index) for index in near.tolist()], objects)
    return overlaps


def outside(areas: np.ndarray) -> np.ndarray:
    """(n, sizes): whether each area lies outside each size range."""
    low, high = np.array(list(SIZES.values())).T
    return (areas[:, None] < low) | (areas[:, None] > high)


def average_precisions(true: np.ndarray, false: np.ndarray, wanted: int) -> list[float]:
    """One for each threshold, from (detections, thresholds) in falling score."""
    return [_precision(t, f, wanted) for t, f in zip(true.T, false.T, strict=True)]


def _precision(true: np.ndarray, false: np.ndarray, wanted: int) -> float:
    """COCO's 101-point average precision, from the detections in falling score."""
    found = np.arange(1, true.sum() + 1)
    precision = found / (found + np.cumsum(false)[true])
    envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
    return 100 * float(envelope[np.searchsorted(found / wanted, _RECALLS)].mean())
