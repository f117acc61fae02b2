"""Which of a run's masks become pseudo annotations, as `merge` decides it."""

import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from sos_ray import masks
from sos_ray.config import MergeSettings
from sos_ray.errors import InputError
from sos_ray.formats.coco import Annotation
from sos_ray.formats.stored import StoredMasks
from sos_ray.labeling.ranking.ranker import Ranker

_ONE_PIXEL_MORE = np.array([-1.0, -1.0, 2.0, 2.0])
_PAPER_LIMIT = 10
_RANKED_OVERLAP = 0.3


@dataclass(frozen=True)
class Rules:
    """The `merge` settings, with the defaults that suit the run."""

    limit: int
    max_overlap: float
    min_objectness: float
    levels: str | None  # None where all masks count

    @staticmethod
    def of(settings: MergeSettings, run: Mapping[str, Any]) -> "Rules":
        """`run` holds its `label` settings. Bottom-up is for crowded images, so it has no cap."""
        tree = run["segmenter"] == "bottom-up"
        if settings.levels == "parts" and not tree:
            raise InputError("merge.levels: only a bottom-up run has parts")
        limit, overlap = settings.max_per_image, settings.max_overlap
        if limit is None:
            limit = sys.maxsize if tree else _PAPER_LIMIT
        if overlap is None:
            overlap = _RANKED_OVERLAP if run["ranking"] else run["max_overlap"]
        levels = settings.levels if tree and settings.levels != "both" else None
        return Rules(limit, overlap, settings.min_objectness, levels)


def choose(
    found: StoredMasks,
    originals: Sequence[Annotation],
    rules: Rules,
    ranker: Ranker | None,
    dropped: Counter[str],
) -> dict[int, float]:
    """The score of each mask to keep, by index, best first."""
    if ranker and found.features is not None and len(found):
        return _ranked(found, ranker.objectness(found), originals, rules, dropped)
    order: Sequence[int] = range(len(found))
    scores = found.scores.tolist()
    if rules.levels:
        order = [i for i in order if bool(found.ancestors(i)) == (rules.levels == "parts")]
        dropped["level"] += len(found) - len(order)
        found = found.take(order)
    kept = novel(found, originals, rules.max_overlap, rules.limit, dropped)
    return {order[place]: scores[order[place]] for place in kept}


def _ranked(
    found: StoredMasks,
    scores: np.ndarray,
    originals: Sequence[Annotation],
    rules: Rules,
    dropped: Counter[str],
) -> dict[int, float]:
    order = np.argsort(-scores, kind="stable")[: (scores >= rules.min_objectness).sum()]
    dropped["low_objectness"] += len(found) - len(order)
    order = order[novel(found.take(order), originals, rules.max_overlap, len(order), dropped)]
    rles = [found.rle(index) for index in order]
    clashes, kept = masks.iou(rles, rles) > rules.max_overlap, list[int]()
    for place in range(len(order)):
        if not clashes[place, kept].any():
            kept.append(place)
    dropped["overlap"] += len(order) - len(kept)
    dropped["cap"] += len(kept[rules.limit :])
    return {index: round(float(scores[index]), 4) for index in order[kept[: rules.limit]].tolist()}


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
    """The masks that an original covers, as far as it takes to find `limit` others."""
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
