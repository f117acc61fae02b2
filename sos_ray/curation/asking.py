"""What to show a person: groups of look-alike masks, and the masks that would teach the most."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from sos_ray import masks
from sos_ray.curation.classifier import Kernel, describe, likeness
from sos_ray.curation.obeying import SAME_OBJECT
from sos_ray.table import MaskTable

GROUP_SIZE = 8

_GROUPS = 12
_SMALLEST_GROUP = 3
_CLUSTERED_MASKS = 4000
_SHORTLIST = 1000
_WITHIN = 0.7  # of a mask's area
_DOUBT_WIDTH = 1.0  # as a logit, around the cut-off

Place = tuple[MaskTable, int]
"""A mask, as its image's table and its index there."""


@dataclass(frozen=True)
class Sample:
    """The masks of some images, in one sequence."""

    tables: Sequence[MaskTable]  # none is empty
    starts: np.ndarray  # where each table's masks begin, and where the last's end
    points: np.ndarray  # (masks, numbers): look-alikes are near, and two masks about 1 apart
    objectness: np.ndarray

    @staticmethod
    def of(tables: Sequence[MaskTable], objectness: Sequence[np.ndarray]) -> "Sample":
        numbers = np.concatenate([*map(describe, tables)])
        points = Kernel.of(numbers, numbers[:: 1 + len(numbers) // 1000]).placed(numbers)
        return Sample(tables, np.cumsum([0, *map(len, tables)]), points, np.concatenate(objectness))

    def place(self, index: int) -> Place:
        table = int(self.starts.searchsorted(index, "right")) - 1
        return self.tables[table], int(index - self.starts[table])

    def settled(
        self, known: Mapping[str, list[masks.Rle]], objects: Mapping[str, list[masks.Rle]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """(masks,) bool each: it is one of the `known`, and it lies within one of the `objects`."""
        same, within = np.zeros((2, len(self.points)), bool)
        for found, start in zip(self.tables, self.starts.tolist(), strict=False):
            if rles := known.get(found.image):
                own, wholes = slice(start, start + len(found)), objects[found.image]
                same[own] = masks.iou(found.rles, rles).max(1) > SAME_OBJECT
                inside = masks.iou(found.rles, wholes, [True] * len(wholes))
                within[own] = inside.max(1, initial=0) > _WITHIN
        return same, within

    def likeness(self, some: np.ndarray, others: np.ndarray) -> np.ndarray:
        """(some, others), from 0 to 1."""
        return likeness(self.points[some], self.points[others])

    def distinct(self, indices: np.ndarray, most: int) -> list[int]:
        """The first `most` that do not overlap an earlier one in the same image."""
        taken: list[int] = []
        shapes: dict[str, list[masks.Rle]] = {}
        for index in indices.tolist():
            found, own = self.place(index)
            others, rle = shapes.setdefault(found.image, []), found.rle(own)
            if masks.iou([rle], others).max(initial=0) < 0.2:
                others.append(rle)
                taken.append(index)
            if len(taken) == most:
                break
        return taken


@dataclass(frozen=True)
class Group:
    members: list[int]  # its most typical masks, as indices into the sample
    share: float  # of the masks that were grouped


def groups(sample: Sample, seen: np.ndarray, is_open: np.ndarray, seed: int) -> list[Group]:
    """Of the masks that are open to a verdict. Those most likely to be objects come first."""
    from scipy.cluster.vq import kmeans2, vq

    rng, indices = np.random.default_rng(seed), np.flatnonzero(is_open)
    if len(indices) < _SMALLEST_GROUP:
        return []
    # Likely objects come first, so that clutter does not get most of the groups. So do new kinds.
    novelty = 1 - sample.likeness(indices, np.flatnonzero(seen)[-_SHORTLIST:]).max(1, initial=0)
    turns = rng.exponential(size=len(indices)) / (sample.objectness[indices] * novelty**2).clip(
        1e-3
    )
    indices = indices[np.argsort(turns)[: min(_CLUSTERED_MASKS, max(len(indices) // 2, 200))]]
    points, count = sample.points[indices], min(_GROUPS, 1 + len(indices) // GROUP_SIZE)
    with warnings.catch_warnings(action="ignore"):  # of an empty cluster, which is passed over
        centres = kmeans2(points, count, minit="points", rng=rng)[0]
    labels, distances = vq(points, centres)
    found = []
    for label in range(count):
        own = np.flatnonzero(labels == label)
        members = sample.distinct(indices[own[np.argsort(distances[own])]], GROUP_SIZE)
        if len(members) >= _SMALLEST_GROUP:
            found.append(Group(members, len(own) / len(indices)))
    return sorted(
        found, key=lambda each: -sample.objectness[each.members].mean() * each.share**0.25
    )


def questions(
    sample: Sample,
    chances: np.ndarray,
    cut_offs: np.ndarray | float,
    is_open: np.ndarray,
    seen: np.ndarray,
    count: int,
) -> list[int]:
    """Likely objects whose `chances` are near their cut-off, and that are unlike any `seen`."""
    margins = logit(chances.clip(1e-6, 1 - 1e-6)) - logit(np.clip(cut_offs, 1e-3, 1 - 1e-3))
    doubt = np.exp(-np.abs(margins) / _DOUBT_WIDTH) * is_open * sample.objectness
    shortlist = np.argsort(-doubt, kind="stable")[: min(_SHORTLIST, is_open.sum())]
    known = sample.likeness(shortlist, np.flatnonzero(seen)[-_SHORTLIST:]).max(1, initial=0)
    among = sample.likeness(shortlist, shortlist)
    chosen: list[int] = []
    while len(chosen) < min(count, len(shortlist)):
        # Each answer also settles the doubt about the masks that are like it.
        gains = (among - known).clip(0) ** 2 @ doubt[shortlist]
        worth = doubt[shortlist] * np.sqrt(gains)
        worth[chosen] = -1
        chosen.append(int(worth.argmax()))
        known = np.maximum(known, among[chosen[-1]])
    return sample.distinct(shortlist[chosen], count)
