"""The removal of near-duplicates, as `label` does it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from sos_ray import masks
from sos_ray.proposals.candidates import overlaps

_TRUSTED_COARSE_AREA = 64
# How far an IoU of coarse masks lies from that of the enlarged ones.
_COARSE_ERROR = 0.05
_WORST_COARSE_ERROR = 0.2


def shortlist(scores: Sequence[float], shared_areas: np.ndarray, max_overlap: float) -> np.ndarray:
    """In falling score, the indices of the coarse masks that are worth enlarging.

    One is left out where it is halfway from the limit to identity with a mask that is surely kept.
    """
    roughly, trusted = overlaps(shared_areas), np.diag(shared_areas) >= _TRUSTED_COARSE_AREA
    twins = (roughly > (1 + max_overlap) / 2) & trusted
    duplicates = (roughly > max_overlap + _COARSE_ERROR) & trusted
    rivals = roughly > max_overlap - _COARSE_ERROR
    left_out, surely_dropped, in_doubt = np.zeros((3, len(scores)), bool)
    chosen = []
    for index in np.argsort(-np.array(scores), kind="stable").tolist():
        if left_out[index]:
            continue
        chosen.append(index)
        if surely_dropped[index]:
            continue
        if not in_doubt[index]:
            left_out |= twins[index]
            surely_dropped |= duplicates[index]
        in_doubt |= rivals[index]
    return np.array(chosen, int)


def distinct(
    rles: Sequence[masks.Rle],
    max_overlap: float,
    dropped: Counter[str],
    shared_areas: np.ndarray | None = None,
) -> list[int]:
    """Of masks in falling score, those that overlap no earlier kept one by over `max_overlap`.

    With the `shared_areas` of their coarse forms, pairs that are far under it are not compared.
    """
    areas = masks.areas(rles)
    may_clash = np.minimum.outer(areas, areas) > max_overlap * np.maximum.outer(areas, areas)
    if shared_areas is not None:
        small = np.minimum(np.diag(shared_areas), areas) < _TRUSTED_COARSE_AREA
        may_clash &= (overlaps(shared_areas) > max_overlap - _WORST_COARSE_ERROR) | small
    kept = np.zeros(len(rles), bool)
    for index, rle in enumerate(rles):
        rivals = [rles[other] for other in np.flatnonzero(may_clash[index] & kept).tolist()]
        if not areas[index]:
            dropped["empty"] += 1
        elif (masks.iou([rle], rivals) > max_overlap).any():
            dropped["duplicate"] += 1
        else:
            kept[index] = True
    return np.flatnonzero(kept).tolist()
