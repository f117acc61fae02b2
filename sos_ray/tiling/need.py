"""What `tile=auto` comes to: whether objects would vanish in the whole picture."""

from typing import Any

import numpy as np

_MODEL_SIDE = 1024  # the long side at which SAM sees a picture, and about that of a detector
# In pixels at that size, by the square root of the area.
_VANISHING, _WELL_SEEN = 20, 40
_LEAST_GAIN = 1.5  # in resolution, for which tiles are worth their cost
# Any photograph has some tiny masks. These bounds pass nearly all everyday ones by.
_TINY, _LEAST_TINY, _LEAST_TINY_SHARE = 0.025, 12, 0.5


def may_gain(long_side: Any, tile: int = _MODEL_SIDE) -> Any:
    """For an image's long side, or for an array of them."""
    return long_side > _LEAST_GAIN * tile


def vanish(boxes: np.ndarray, long_sides: Any) -> np.ndarray:
    """(n,) bool: which of these objects are too small to be seen in the whole picture."""
    return np.sqrt(boxes[:, 2] * boxes[:, 3]) * _MODEL_SIDE < _VANISHING * long_sides


def side_for_objects(boxes: np.ndarray, long_sides: np.ndarray) -> int | None:
    """A tile's side, where a quarter of some annotated objects would vanish without tiles.

    `boxes` is (n, 4), and `long_sides` holds that of each one's image.
    """
    if not len(boxes):
        return None
    lengths = np.sqrt(boxes[:, 2] * boxes[:, 3])
    side = max(_MODEL_SIDE, 64 * int(np.quantile(lengths, 0.25) * _MODEL_SIDE / _WELL_SEEN / 64))
    vanishing = vanish(boxes, long_sides) & may_gain(long_sides, side)
    return side if vanishing.mean() >= 0.25 else None


def side_after_first_pass(lengths: np.ndarray) -> int | None:
    """A tile's side, where so many of the masks are tiny that there must be smaller objects too.

    `lengths` are the square roots of the masks' areas, in long sides of the picture.
    """
    tiny = (lengths < _TINY).sum()
    return _MODEL_SIDE if tiny >= max(_LEAST_TINY, _LEAST_TINY_SHARE * len(lengths)) else None
