"""Which of an image's masks are objects of the user's classes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sos_ray import masks
from sos_ray.curation import choice
from sos_ray.curation.classifier import Classifier, describe
from sos_ray.formats.coco import Annotation
from sos_ray.table import MaskTable

_PART_SHARE = 0.7  # of a mask that lies within another, from which it is a part of that one


@dataclass(frozen=True)
class Guesses:
    """For each of an image's masks."""

    classes: np.ndarray  # indices into `Namer.names`
    confidences: np.ndarray

    def one_per_object(self, found: MaskTable, least: float, max_overlap: float) -> np.ndarray:
        """The indices of masks that reach `least`, the best first."""
        likely = np.argsort(-self.confidences, kind="stable")[: self.reaching(least)]
        rles = [found.rle(index) for index in likely.tolist()]
        return likely[separate(rles, self.classes[likely], max_overlap)]

    def reaching(self, least: float) -> int:
        return int((self.confidences >= least).sum())


@dataclass(frozen=True)
class Namer:
    classifier: Classifier
    names: list[str]
    cut_offs: np.ndarray  # of the confidence, for each class

    def guess(self, found: MaskTable) -> Guesses:
        if not len(found):
            return Guesses(np.zeros(0, int), np.zeros(0))
        return Guesses(*self.classifier(describe(found)))

    def choose(
        self, found: MaskTable, guesses: Guesses, rules: choice.Rules, dropped: Counter[str]
    ) -> MaskTable:
        """The masks to keep, best first, with their class, and with its confidence as the score."""
        least = float(self.cut_offs.min())
        apart = guesses.one_per_object(found, least, rules.max_overlap)
        is_sure: np.ndarray = guesses.confidences >= self.cut_offs[guesses.classes]
        kept = apart[is_sure[apart]]
        dropped["overlap"] += (repeated := guesses.reaching(least) - len(apart))
        dropped["no_class"] += len(found) - repeated - len(kept)
        named = replace(
            found.take(kept),
            scores=np.array([round(each, 4) for each in guesses.confidences[kept].tolist()]),
            class_names=np.array(self.names, object)[guesses.classes[kept]],
            parents=None,
            fixed_levels=None,
        )
        return choice.cleaned(named, rules)


def separate(rles: Sequence[masks.Rle], classes: np.ndarray, max_overlap: float) -> list[int]:
    """Of masks in falling confidence, those that are not the same object as an earlier kept one."""
    return masks.without_clashes(clashes(rles, classes, max_overlap))


def clashes(rles: Sequence[masks.Rle], classes: np.ndarray, max_overlap: float) -> np.ndarray:
    """(n, n) bool: the two are one object. So is a mask that lies in another of its own class.

    None among `classes` stands for a mask that has none.
    """
    overlaps, areas = masks.iou(rles, rles), masks.areas(rles)
    shared = masks.intersections(overlaps, areas, areas)
    nested = shared > _PART_SHARE * np.minimum.outer(areas, areas)
    alike = (classes[:, None] == classes) & np.not_equal(classes, None)  # type: ignore[call-overload]
    return (overlaps > max_overlap) | (nested & alike)


def beside_originals(
    named: MaskTable,
    originals: Sequence[Annotation],
    their_classes: Sequence[str],
    rules: choice.Rules,
    dropped: Counter[str],
) -> MaskTable:
    """Less the masks that an original stands for, or of which it is the whole."""
    if not originals or named.class_names is None:
        return named
    within = masks.iou(named.rles, [a.rle(named.size) for a in originals], [True] * len(originals))
    alike = named.class_names[:, None] == np.array(their_classes, object)
    free = np.flatnonzero(~((within > _PART_SHARE) & alike).any(1))
    dropped["original"] += len(named) - len(free)
    named = named.take(free)
    return named.take(choice.novel(named, originals, rules.max_overlap, len(named), dropped))


def with_unnamed(
    named: MaskTable,
    found: MaskTable,
    originals: Sequence[Annotation],
    rules: choice.Rules,
    ranking: choice.Ranking,
    dropped: Counter[str],
) -> MaskTable:
    """`named`, and after them the other objects among `found`. The cap holds for those alone."""
    others = choice.choose(found, originals, replace(rules, limit=len(found)), ranking, dropped)
    is_free = masks.iou(others.rles, named.rles).max(1, initial=0) <= rules.max_overlap
    free = np.flatnonzero(is_free & ~np.isin(others.ids, named.ids))
    dropped["cap"] += len(free[rules.limit :])
    return named.followed_by(others.take(free[: rules.limit]))
