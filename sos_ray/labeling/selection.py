"""The removal of near-duplicates, as `label` does it."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from sos_ray import masks

_TRUSTED_COARSE_AREA = 64


def distinct(
    scores: Sequence[float],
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
    for index in np.argsort(-np.array(scores), kind="stable").tolist():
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
