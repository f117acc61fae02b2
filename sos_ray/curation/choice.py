"""Which of a run's masks become pseudo annotations, as `merge` decides it."""

import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from sos_ray import masks
from sos_ray.config import MergeSettings
from sos_ray.curation import parts
from sos_ray.curation.ranker import Ranker
from sos_ray.errors import InputError
from sos_ray.formats.coco import Annotation
from sos_ray.table import MaskTable

if TYPE_CHECKING:
    from sos_ray.curation.correction import Correction

_PAPER_LIMIT = 10
_UNRANKED_OBJECTNESS = 0.65
_RANKED_OVERLAP = 0.3
_AS_PUBLISHED = ("paper", "authors")
_OF_THE_PAPER = (*_AS_PUBLISHED, "grid")


@dataclass(frozen=True)
class Rules:
    """The `merge` settings, with the defaults that suit the run."""

    limit: int
    max_overlap: float
    min_objectness: float
    levels: str | None  # None where all masks count
    clean: bool

    @staticmethod
    def of(settings: MergeSettings, run: Mapping[str, Any]) -> "Rules":
        """`run` holds its `label` settings, by dotted key. The paper's presets have a cap."""
        tree = run["segmenter"] == "bottom-up"
        if settings.levels == "parts" and not tree:
            raise InputError("merge.levels: only a bottom-up run has parts")
        limit, overlap = settings.max_per_image, settings.max_overlap
        if limit is None:
            is_capped = run["segmenter"] == "sam" and run["preset"] in _OF_THE_PAPER
            limit = _PAPER_LIMIT if is_capped else sys.maxsize
        if overlap is None:
            overlap = _RANKED_OVERLAP if run["ranking.enabled"] else run["selection.max_overlap"]
        levels = settings.levels if tree and settings.levels != "both" else None
        clean = run["preset"] not in _AS_PUBLISHED if settings.clean is None else settings.clean
        return Rules(limit, overlap, settings.min_objectness, levels, clean)


@dataclass(frozen=True)
class Ranking:
    """What says how likely a mask is to be an object."""

    ranker: Ranker | None = None
    correction: "Correction | None" = None  # from a person's verdicts

    def ranks(self, found: MaskTable) -> bool:
        """Where it does not, the masks keep their own order and scores."""
        return found.source == "detector" or bool(self.ranker and found.features is not None)

    def objectness(self, found: MaskTable) -> np.ndarray:
        values = found.scores  # a detector's is an objectness already
        if not self.ranks(found):
            values = np.full(len(found), _UNRANKED_OBJECTNESS)
        elif self.ranker and found.features is not None and len(found):
            values = self.ranker.objectness(found)
        return self.correction(found, values) if self.correction else values


def choose(
    found: MaskTable,
    originals: Sequence[Annotation],
    rules: Rules,
    ranking: Ranking,
    dropped: Counter[str],
) -> MaskTable:
    """The masks to keep, best first. With a ranker, their score becomes its objectness."""
    if ranking.ranks(found):
        return _best_objects(found, ranking.objectness(found), originals, rules, dropped)
    if ranking.correction:
        likely = np.flatnonzero(ranking.objectness(found) >= rules.min_objectness)
        dropped["low_objectness"] += len(found) - len(likely)
        found = found.take(likely)
    if rules.levels:
        at_level = np.flatnonzero((found.levels > 0) == (rules.levels == "parts"))
        dropped["level"] += len(found) - len(at_level)
        found = found.take(at_level)
    found = cleaned(found, rules)
    return found.take(novel(found, originals, rules.max_overlap, rules.limit, dropped))


def cleaned(found: MaskTable, rules: Rules) -> MaskTable:
    if not rules.clean:
        return found
    from sos_ray.curation import cleanup

    return found.with_shapes([cleanup.cleaned(rle) for rle in found.rles])


def _best_objects(
    found: MaskTable,
    objectness: np.ndarray,
    originals: Sequence[Annotation],
    rules: Rules,
    dropped: Counter[str],
) -> MaskTable:
    objectness = parts.marked_down(found, objectness, originals, rules.min_objectness)
    order = np.argsort(-objectness, kind="stable")[: (objectness >= rules.min_objectness).sum()]
    dropped["low_objectness"] += len(found) - len(order)
    scores = np.array([round(score, 4) for score in objectness[order].tolist()])
    found = cleaned(replace(found.take(order), scores=scores), rules)
    new = novel(found, originals, rules.max_overlap, len(found), dropped)
    kept = masks.distinct([found.rle(index) for index in new], rules.max_overlap)
    dropped["overlap"] += len(new) - len(kept)
    dropped["cap"] += len(kept[rules.limit :])
    return found.take([new[place] for place in kept[: rules.limit]])


def novel(
    found: MaskTable,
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
    found: MaskTable, originals: Sequence[Annotation], max_overlap: float, limit: int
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
    # pairs end here, without rasterising a polygon.
    around = masks.one_pixel_wider(np.array([original.box for original in shapes]))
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
