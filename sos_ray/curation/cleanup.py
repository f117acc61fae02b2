"""Removing the speckle that SAM leaves around a mask, and the pinholes within it."""

import cv2
import numpy as np

from sos_ray import masks

# A piece stays if it has this share of the largest one's area. The share grows with the gap between
# them, in lengths of the largest. The two halves of an occluded object stay at any distance.
_PIECE_SHARE_BY_GAP = (0, 1.5), (0.05, 0.5)
_LEAST_HOLE = 0.02  # of the mask's area


def cleaned(rle: masks.Rle) -> masks.Rle:
    """The same object if there is nothing to remove."""
    left, top, inside = masks.decode_box(rle)
    if not inside.size:
        return rle
    # Transposed, as RLE runs down columns. The frame joins all of the outside into one piece.
    inside = cv2.copyMakeBorder(inside.T, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=0)
    changed = False
    if cv2.connectedComponents(inside, connectivity=8)[0] > 2:
        pieces, statistics = map(np.asarray, cv2.connectedComponentsWithStats(inside)[1:3])
        kept = np.append(False, _belong(statistics[1:]))
        if changed := not kept[1:].all():
            inside = kept.astype(np.uint8).take(pieces)  # type: ignore[arg-type]
    count, gaps = cv2.connectedComponents(1 - inside, connectivity=4)
    if count > 2:
        gaps = np.asarray(gaps, np.int32)
        areas = np.bincount(gaps.ravel())
        filled = areas < _LEAST_HOLE * areas[0]
        filled[0], filled[gaps[0, 0]] = True, False
        if filled[1:].any():
            inside, changed = filled.take(gaps), True
    return masks.encode_box(left, top, inside[1:-1, 1:-1].T, *rle["size"]) if changed else rle


def _belong(statistics: np.ndarray) -> np.ndarray:
    """Which pieces are of the object, from each one's left, top, width, height and area."""
    starts, sides, areas = statistics[:, :2], statistics[:, 2:4], statistics[:, 4]
    main, ends = areas.argmax(), starts + sides
    gaps = np.maximum(starts - ends[main], starts[main] - ends).max(1) / sides[main].max()
    return areas >= np.interp(gaps, *_PIECE_SHARE_BY_GAP) * areas[main]
