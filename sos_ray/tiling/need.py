"""What `tile=auto` comes to: whether objects would vanish in the whole picture."""

from typing import Any

import numpy as np

from sos_ray import masks

_MODEL_SIDE = 1024  # the long side at which SAM sees a picture, and about that of a detector
# In pixels at that size, by the square root of the area.
_VANISHING, _WELL_SEEN = 20, 40
_LEAST_GAIN = 1.5  # in resolution, for which tiles are worth their cost
# These bounds on a first pass are met by very few everyday photographs, even busy ones.
_TINY, _LARGE = 0.025, 0.2  # of the long side
_MANY = 12  # masks
_MANY_LOOKS = 46


def may_gain(long_side: Any, tile: int = _MODEL_SIDE) -> Any:
    """For an image's long side, or for an array of them."""
    return long_side > _LEAST_GAIN * tile


def vanish(boxes: np.ndarray, long_sides: Any) -> np.ndarray:
    """(n,) bool: which of these objects are too small to be seen in the whole picture."""
    return masks.box_lengths(boxes) * _MODEL_SIDE < _VANISHING * long_sides


def side_for_objects(boxes: np.ndarray, long_sides: np.ndarray) -> int | None:
    """A tile's side, where a quarter of some annotated objects would vanish without tiles.

    `boxes` is (n, 4), and `long_sides` holds that of each one's image.
    """
    if not len(boxes):
        return None
    lengths = masks.box_lengths(boxes)
    side = max(_MODEL_SIDE, 64 * int(np.quantile(lengths, 0.25) * _MODEL_SIDE / _WELL_SEEN / 64))
    vanishing = vanish(boxes, long_sides) & may_gain(long_sides, side)
    return side if vanishing.mean() >= 0.25 else None


def side_after_first_pass(lengths: np.ndarray, variety: float) -> int | None:
    """A tile's side, where the whole picture holds more than can be made out in it.

    `lengths` are the square roots of its masks' areas, in long sides of the picture. `variety` is
    DINOv2's count of the looks in it.
    """
    mostly_tiny = (lengths < _TINY).sum() >= max(_MANY, len(lengths) / 2)
    none_large = len(lengths) >= _MANY and lengths.max() < _LARGE
    return _MODEL_SIDE if mostly_tiny or none_large or variety >= _MANY_LOOKS else None
