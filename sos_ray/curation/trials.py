"""Trying a classifier out: that sets its cut-offs, and gives the precision and recall to expect."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from sos_ray.curation import classifier
from sos_ray.curation.classifier import Classifier, Lesson
from sos_ray.curation.naming import Guesses
from sos_ray.curation.scenes import Scene, lessons_of
from sos_ray.evaluation.matching import Pairs, match
from sos_ray.evaluation.pseudo import rates
from sos_ray.table import MaskTable

FOLDS = 5

_MATCH_IOU = 0.5
_CUT_OFFS = np.linspace(-5, 2.5, 76)  # as logits
_USUAL_CUT_OFF = -1.2
_BLUR = 0.4  # of a cut-off, so that it lands amid a gap in the confidences and not at its edge
_OBJECTS_FOR_OWN_CUT_OFF = 40  # with this many, a class's own counts as much as the common one
_LEAST_BELIEVED = 0.1  # confidence. The many masks below it would add up to phantom objects

_Columns = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Trials:
    """Masks that a classifier has named, and how that turned out."""

    classes: np.ndarray
    logits: np.ndarray  # of the confidences
    hits: np.ndarray  # 1 where it is an object of that class, and the first mask of it
    objects: np.ndarray  # for each class, how many there were to find

    @staticmethod
    def on_hidden(
        scenes: list[Scene], always: list[Lesson], count: int, max_overlap: float
    ) -> "Trials":
        """Each scene is named by a classifier that has seen the others, and the lessons `always`.

        There are `count` classes.
        """
        nothing = np.zeros(0, int), np.zeros(0), np.zeros(0), np.zeros(0, int)
        parts = [nothing]
        for fold in range(min(FOLDS, len(scenes))):
            others = [each for n, each in enumerate(scenes) if n % FOLDS != fold]
            seen = [each.classes[each.shares > 0] for each in always]
            taught = np.concatenate([nothing[0], *seen, *(each.classes for each in others)])
            fitted = classifier.fit(lessons_of(others) + always)
            parts += _tested(scenes[fold::FOLDS], fitted, taught, max_overlap)
        classes, logits, hits, objects = map(np.concatenate, zip(*parts, strict=True))
        return Trials(classes, logits, hits, np.bincount(objects, minlength=count))

    @staticmethod
    def by_belief(
        fitted: Classifier, pool: Sequence[MaskTable], count: int, max_overlap: float
    ) -> "Trials":
        """Where no image's objects are all known: each mask is a hit as far as it seems one."""
        parts = [(np.zeros(0, int), np.zeros(0))]
        for found in filter(len, pool):
            guesses = Guesses(*fitted(classifier.describe(found)))
            kept = guesses.one_per_object(found, _LEAST_BELIEVED, max_overlap)
            parts.append((guesses.classes[kept], guesses.confidences[kept]))
        classes, hits = map(np.concatenate, zip(*parts, strict=True))
        return Trials(classes, _logit(hits), hits, np.bincount(classes, hits, count))

    def cut_offs(self, margin: float) -> np.ndarray:
        """For each class, the confidence at which F1 is best, lowered by `margin` in logits."""
        every = np.arange(len(self.objects))
        common = self._best(every, _USUAL_CUT_OFF)
        own = np.array([self._best([index], common) for index in every.tolist()])
        weights = self.objects / (self.objects + _OBJECTS_FOR_OWN_CUT_OFF)
        return expit(common + (own - common) * weights - margin).round(4)

    def _best(self, classes: Sequence[int] | np.ndarray, usual: float) -> float:
        """As a logit. The fewer objects there are, the nearer it stays to `usual`."""
        own, objects = np.isin(self.classes, classes), self.objects[classes].sum() + 1
        kept = expit((self.logits[own] - _CUT_OFFS[:, None]) / _BLUR)
        f1 = 2 * kept @ self.hits[own] / (kept.sum(1) + objects)
        return float(_CUT_OFFS[(f1 - (_CUT_OFFS - usual) ** 2 / (2 * objects)).argmax()])

    def rates(self, cut_offs: np.ndarray, classes: Sequence[int]) -> dict[str, float] | None:
        if not (objects := float(self.objects[classes].sum())):
            return None
        kept = np.isin(self.classes, classes) & (self.logits >= _logit(cut_offs)[self.classes])
        figures = rates(int(kept.sum()), objects, float(self.hits[kept].sum()))
        return {name: round(value, 1) for name, value in figures.items()}


def _logit(shares: np.ndarray) -> np.ndarray:
    return logit(shares.clip(1e-9, 1 - 1e-9))


def _tested(
    scenes: list[Scene], fitted: Classifier | None, taught: np.ndarray, max_overlap: float
) -> Iterator[_Columns]:
    """An object whose class was not `taught` is no test of it."""
    for scene in scenes:
        guesses = Guesses(np.zeros(0, int), np.zeros(0))
        if fitted and scene.lesson:
            guesses = Guesses(*fitted(scene.lesson.numbers))
        kept = guesses.one_per_object(scene.found, expit(_CUT_OFFS[0]), max_overlap)
        fair, overlaps = np.isin(scene.classes, taught), scene.overlaps[kept]
        kept = kept[~scene.unknown[kept] & (overlaps[:, ~fair] < _MATCH_IOU).all(1)]
        classes, none = guesses.classes[kept], np.zeros(len(fair), bool)
        pairs = Pairs.of([scene.overlaps[kept] * (classes[:, None] == scene.classes)], _MATCH_IOU)
        hits = match(pairs, len(kept), none, none[:, None], np.array([_MATCH_IOU]))[:, 0, 0] >= 0
        yield classes, _logit(guesses.confidences[kept]), hits, scene.classes[fair]
