"""A mask that lies in an annotated object, and looks like it, is a part of it: a wheel, a sleeve.

One that looks different, such as a pizza on a table, is an object of its own.
"""

from collections.abc import Sequence

import numpy as np

from sos_ray import masks
from sos_ray.formats.coco import Annotation
from sos_ray.table import MaskTable

_SAME_BOX = 0.6  # IoU, from which a mask lends an original its appearance vector
_UNRELATED = 0.4  # a cosine, up to which two masks are not alike at all
_PENALTY = 4  # on the logit, for each unit of the cosine past that


def marked_down(
    found: MaskTable, objectness: np.ndarray, originals: Sequence[Annotation], floor: float
) -> np.ndarray:
    """`objectness`, with that of the originals' parts lowered. Those under `floor` are left."""
    likely = np.flatnonzero(objectness >= floor)
    if not originals or not len(likely) or (directions := found.directions) is None:
        return objectness
    overlaps = masks.iou(found.boxes, np.array([each.box for each in originals], float))
    wholes = np.unique(overlaps.argmax(0)[overlaps.max(0) >= _SAME_BOX])
    if not len(wholes):
        return objectness
    parts, around = found.take(likely), found.take(wholes)
    inside = masks.iou(parts.rles, around.rles, [True] * len(around)) * (likely[:, None] != wholes)
    likeness = (directions[likely] @ directions[wholes].T - _UNRELATED).clip(0)
    factors = np.ones(len(found))
    factors[likely] = np.exp(-_PENALTY * (inside * likeness).max(1))
    return objectness * factors / (1 - objectness * (1 - factors))
