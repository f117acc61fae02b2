"""The paper's Algorithm 1: segments from rising resolutions, as a tree of wholes and parts.

It knows masks alone, so it refines any segmenter's.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from sos_ray import masks

SAME = 0.85
COVERED = 0.5


@dataclass(eq=False)
class Segment:
    rle: masks.Rle
    score: float = 1.0
    children: list["Segment"] = field(default_factory=list)


def refine(levels: Iterable[list[Segment]], dropped: Counter[str] | None = None) -> list[Segment]:
    """The roots, from each resolution's segments in turn. All masks have one size."""
    roots: list[Segment] = []
    for segments in levels:
        _place(segments, roots, Counter() if dropped is None else dropped)
    return roots


def _place(new: list[Segment], old: list[Segment], dropped: Counter[str]) -> None:
    """Add `new`, one resolution's segments, among the siblings `old`."""
    if not old:
        old += new
        return
    rles = [each.rle for each in new], [each.rle for each in old]
    new_areas, old_areas = map(masks.areas, rles)
    overlaps = masks.iou(*rles)
    shared = masks.intersections(overlaps, new_areas, old_areas)
    parts: dict[int, list[Segment]] = {}
    for segment, area, iou, common in zip(new, new_areas, overlaps, shared, strict=True):
        if iou.max() > SAME:
            twin = old[iou.argmax()]
            twin.rle, twin.score = segment.rle, segment.score
            dropped["duplicate"] += 1
        elif common.max() >= COVERED * area:
            parts.setdefault(int(common.argmax()), []).append(segment)
        elif np.any(common > COVERED * old_areas):
            dropped["merging_error"] += 1
        else:
            old.append(segment)
    for index, segments in parts.items():
        _place(segments, old[index].children, dropped)


def walk(roots: list[Segment]) -> Iterator[tuple[Segment, Segment | None]]:
    """Each segment with its parent, parents first."""
    waiting: list[tuple[Segment, Segment | None]] = [(root, None) for root in roots]
    for segment, parent in waiting:
        yield segment, parent
        waiting += [(child, segment) for child in segment.children]
