"""Which masks to keep. `label` removes near-duplicates; `merge` compares with the originals."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np

from sos_ray import masks
from sos_ray.formats.coco import Annotation
from sos_ray.formats.stored import StoredMasks

_TRUSTED_COARSE_AREA = 64
_ONE_PIXEL_MORE = np.array([-1.0, -1.0, 2.0, 2.0])


def distinct(
    scores: np.ndarray,
    coarse: Sequence[masks.Rle],
    enlarge: Callable[[int], masks.Rle],
    max_overlap: float,
    dropped: Counter[str],
) -> dict[int, masks.Rle]:
    """In falling score, the masks that overlap no earlier one by more than `max_overlap`.

    Returns the enlarged masks by index. A mask is not enlarged where its coarse form is already
    halfway from the limit to identity with a kept one.
    """
    kept: dict[int, masks.Rle] = {}
    trusted = masks.areas(coarse) >= _TRUSTED_COARSE_AREA
    for index in np.argsort(-scores, kind="stable").tolist():
        roughly = masks.iou([coarse[index]], [coarse[other] for other in kept])
        if trusted[index] and (roughly > (1 + max_overlap) / 2).any():
            dropped["duplicate"] += 1
        elif not masks.areas([mask := enlarge(index)])[0]:
            dropped["empty"] += 1
        elif (masks.iou([mask], list(kept.values())) > max_overlap).any():
            dropped["duplicate"] += 1
        else:
            kept[index] = mask
    return kept


def novel(
    found: StoredMasks,
    originals: Sequence[Annotation],
    max_overlap: float,
    limit: int,
    dropped: Counter[str],
) -> list[int]:
    """The first `limit` of one image's masks that overlap no original by more than `max_overlap`.

    A crowd counts by plain IoU, and an original without a mask by the IoU of the boxes.
    """
    covered = _covered(found, originals, max_overlap, limit) if originals and len(found) else ()
    kept = [index for index in range(len(found)) if index not in covered][:limit]
    examined = (kept[-1] + 1 if kept else 0) if len(kept) == limit else len(found)
    dropped["original"] += examined - len(kept)
    dropped["cap"] += len(found) - examined
    return kept


def _covered(
    found: StoredMasks, originals: Sequence[Annotation], max_overlap: float, limit: int
) -> set[int]:
    """The masks that an original covers, looking no further than it takes to find `limit` others."""
    covered: set[int] = set()
    if boxes := [original.box for original in originals if not original.has_mask]:
        overlaps = masks.iou(found.boxes, np.array(boxes, float))
        covered.update(np.flatnonzero((overlaps > max_overlap).any(1)).tolist())
    shapes = [original for original in originals if original.has_mask]
    if not shapes:
        return covered
    # The IoU is at most the share of the mask that the boxes' intersection could hold, and most
    # pairs end here, without rasterising a polygon. A polygon's pixels may pass its box by one.
    around = np.array([original.box for original in shapes]) + _ONE_PIXEL_MORE
    possible = masks.box_intersections(found.boxes, around) > max_overlap * found.areas[:, None]
    suspects = defaultdict(list)
    for index, other in np.argwhere(possible).tolist():
        suspects[index].append(other)
    rles: dict[int, masks.Rle] = {}
    start = 0
    while start < (stop := min(len(found), limit + len(covered))):
        chosen = [index for index in range(start, stop) if index in suspects]
        others = {other for index in chosen for other in suspects[index]}
        rles |= {other: shapes[other].rle(found.size) for other in others - rles.keys()}
        if chosen:
            overlaps = masks.iou([found.rle(i) for i in chosen], [rles[other] for other in others])
            covered.update(compress(chosen, (overlaps.max(1) > max_overlap).tolist()))
        start = stop
    return covered
