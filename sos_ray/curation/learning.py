"""Learning the user's classes from annotated images, and testing that on those images.

Each image is named by a classifier that has not seen it. That sets the cut-offs, and gives the
precision and recall to expect of other images.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sos_ray import masks
from sos_ray.curation import classifier
from sos_ray.curation.classifier import Lesson
from sos_ray.curation.naming import Guesses, Namer, separate
from sos_ray.errors import InputError
from sos_ray.evaluation.matching import Pairs, match
from sos_ray.evaluation.pseudo import rates
from sos_ray.formats.examples import Example
from sos_ray.table import MaskTable

MOST_IMAGES = 300

_FOLDS = 5
_MATCH_IOU = 0.5
_BACKGROUND_IOU, _OBJECT_IOU = 0.35, 0.65  # between them, a mask is partly its object
# A mask's box fits a box more easily than the mask fits the object, so its IoU counts for less.
_BOX_POWER = 1.5
_CUT_OFFS = np.linspace(-5, 2.5, 76)  # as logits
_USUAL_CUT_OFF = -1.2
_LONE_IMAGE_MARGIN = 1.0  # other images are less like it than its strips are like each other
_BLUR = 0.4  # of a cut-off, so that it lands amid a gap in the confidences and not at its edge
_OBJECTS_FOR_OWN_CUT_OFF = 40  # with this many, a class's own counts as much as the common one
_ENOUGH_EXAMPLES, _GOOD_F1 = 10, 60
_TOUCHING_IOU = 0.1


@dataclass(frozen=True)
class Expected:
    """Of one class, or of all. A figure is None where the examples cannot tell."""

    examples: int
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None

    @property
    def needs_examples(self) -> bool:
        figure = self.recall if self.f1 is None else self.f1
        return self.examples < _ENOUGH_EXAMPLES or (figure or 0) < _GOOD_F1


@dataclass(frozen=True)
class Learned:
    namer: Namer
    overall: Expected
    by_class: dict[str, Expected]


@dataclass(frozen=True)
class _Scene:
    """The masks of an annotated image, or of a strip of it, beside its objects."""

    found: MaskTable
    lesson: Lesson | None  # None where there is no mask
    overlaps: np.ndarray  # (masks, objects)
    classes: np.ndarray  # of the objects
    unknown: np.ndarray  # (masks,) bool: the annotations do not say what it is

    def take(self, chosen: np.ndarray, objects: np.ndarray) -> "_Scene":
        lesson = self.lesson.take(chosen) if self.lesson and len(chosen) else None
        overlaps, classes = self.overlaps[chosen][:, objects], self.classes[objects]
        return _Scene(self.found.take(chosen), lesson, overlaps, classes, self.unknown[chosen])


def learn(
    examples: Sequence[tuple[Example, MaskTable]],
    max_overlap: float,
    finished: bool = True,
    cut_off: float | None = None,
) -> Learned:
    """With `finished`, whatever an example image leaves unannotated is of none of the classes."""
    counts = Counter(name for example, _ in examples for name in example.classes)
    names = sorted(counts)
    scenes = [_scene(example, found, names) for example, found in examples]
    if not finished:
        scenes = _without_undrawn(scenes)
    if (fitted := _fit(scenes)) is None:
        raise InputError(
            "no mask that was found matches an annotated object. Check that the annotations fit "
            "the images, and label with --examples and --search-again"
        )
    tests = _Tests.of(_strips(*examples[0], scenes[0]) if len(scenes) == 1 else scenes, max_overlap)
    cut_offs = tests.cut_offs(len(names), _LONE_IMAGE_MARGIN * (len(scenes) == 1))
    if cut_off is not None:
        cut_offs[:] = cut_off

    def expected(examples: int, classes: Sequence[int]) -> Expected:
        if not (figures := tests.rates(cut_offs, classes)):
            return Expected(examples)
        return Expected(examples, **figures if finished else {"recall": figures["recall"]})

    return Learned(
        Namer(fitted, names, cut_offs),
        expected(counts.total(), range(len(names))),
        {name: expected(counts[name], [index]) for index, name in enumerate(names)},
    )


def _scene(example: Example, found: MaskTable, names: list[str]) -> _Scene:
    objects, classes = example.objects, np.searchsorted(names, example.classes)
    overlaps = masks.iou(found.boxes, np.array([each.box for each in objects], float))
    drawn = np.array([each.has_mask for each in objects], bool)
    shapes = [each.rle(found.size) for each in objects if each.has_mask]
    overlaps[:, drawn] = masks.iou(found.rles, shapes)
    # One more object, which no mask overlaps, for the images that have none.
    fits = np.pad(overlaps ** np.where(drawn, 1, _BOX_POWER), ((0, 0), (0, 1)))
    shares = np.interp(fits.max(1), (_BACKGROUND_IOU, _OBJECT_IOU), (0, 1))
    crowds = [each.rle(found.size) for each in example.crowds]
    in_crowd = masks.iou(found.rles, crowds, [True] * len(crowds)).max(1, initial=0) > 0.5
    lesson = None
    if len(found):
        lesson = Lesson(classifier.describe(found), np.append(classes, 0)[fits.argmax(1)], shares)
    return _Scene(found, lesson, overlaps, classes, in_crowd & (shares == 0))


def _fit(scenes: Sequence[_Scene]) -> classifier.Classifier | None:
    lessons = [each.lesson.take(~each.unknown) for each in scenes if each.lesson]
    return classifier.fit(Lesson.joined(lessons)) if lessons else None


def _without_undrawn(scenes: list[_Scene]) -> list[_Scene]:
    """A mask that is like an example and touches none may be an object that nobody drew."""
    if not (lessons := [each.lesson for each in scenes if each.lesson]):
        return scenes
    is_alike = classifier.look_alike_test(Lesson.joined(lessons))

    def marked(scene: _Scene) -> _Scene:
        apart = scene.overlaps.max(1, initial=0) < _TOUCHING_IOU
        undrawn = apart & is_alike(scene.lesson.numbers) if scene.lesson else apart
        return replace(scene, unknown=scene.unknown | undrawn)

    return [*map(marked, scenes)]


def _strips(example: Example, found: MaskTable, scene: _Scene) -> list[_Scene]:
    """A lone image, cut from left to right into parts that stand in for several."""
    centres = np.array([each.box[0] + each.box[2] / 2 for each in example.objects])
    count = min(_FOLDS, len(centres))
    borders = np.quantile(centres, np.arange(1, count) / count)
    of_objects = borders.searchsorted(centres)
    of_masks = borders.searchsorted(found.boxes[:, 0] + found.boxes[:, 2] / 2)
    touching = scene.overlaps.max(1) > _TOUCHING_IOU
    of_masks[touching] = of_objects[scene.overlaps[touching].argmax(1)]
    return [scene.take(np.flatnonzero(of_masks == n), of_objects == n) for n in range(count)]


@dataclass(frozen=True)
class _Tests:
    """The masks that were named in scenes which the classifier had not seen."""

    classes: np.ndarray
    logits: np.ndarray  # of the confidences
    hits: np.ndarray  # bool: it is an object of that class, and the first mask of it
    objects: np.ndarray  # the class of each object that there was to find

    @staticmethod
    def of(scenes: list[_Scene], max_overlap: float) -> "_Tests":
        nothing = np.zeros(0, int), np.zeros(0), np.zeros(0, bool), np.zeros(0, int)
        parts = [nothing]
        for fold in range(min(_FOLDS, len(scenes))):
            others = [each for n, each in enumerate(scenes) if n % _FOLDS != fold]
            taught = np.concatenate([nothing[0], *(each.classes for each in others)])
            parts += _tested(scenes[fold::_FOLDS], _fit(others), taught, max_overlap)
        return _Tests(*map(np.concatenate, zip(*parts, strict=True)))

    def cut_offs(self, count: int, margin: float) -> np.ndarray:
        """For each class, the confidence at which F1 is best, lowered by `margin` in logits."""
        common = self._best(np.arange(count), _USUAL_CUT_OFF)
        own = np.array([self._best([index], common) for index in range(count)])
        objects = np.bincount(self.objects, minlength=count)
        logits = common + (own - common) * objects / (objects + _OBJECTS_FOR_OWN_CUT_OFF)
        return (1 / (1 + np.exp(margin - logits))).round(4)

    def _best(self, classes: Sequence[int] | np.ndarray, usual: float) -> float:
        """As a logit. The fewer objects there are, the nearer it stays to `usual`."""
        own, objects = np.isin(self.classes, classes), np.isin(self.objects, classes).sum() + 1
        kept = (1 + np.tanh((self.logits[own] - _CUT_OFFS[:, None]) / _BLUR / 2)) / 2
        f1 = 2 * kept @ self.hits[own] / (kept.sum(1) + objects)
        return float(_CUT_OFFS[(f1 - (_CUT_OFFS - usual) ** 2 / (2 * objects)).argmax()])

    def rates(self, cut_offs: np.ndarray, classes: Sequence[int]) -> dict[str, float] | None:
        if not (objects := int(np.isin(self.objects, classes).sum())):
            return None
        kept = np.isin(self.classes, classes) & (self.logits >= _logit(cut_offs)[self.classes])
        figures = rates(int(kept.sum()), objects, int(self.hits[kept].sum()))
        return {name: round(value, 1) for name, value in figures.items()}


def _logit(shares: np.ndarray) -> np.ndarray:
    return np.log(shares.clip(1e-9)) - np.log((1 - shares).clip(1e-9))


def _tested(
    scenes: list[_Scene],
    fitted: classifier.Classifier | None,
    taught: np.ndarray,
    max_overlap: float,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """The columns of `_Tests`. An object whose class was not `taught` is no test of it."""
    for scene in scenes:
        guesses = Guesses(np.zeros(0, int), np.zeros(0))
        if fitted and scene.lesson:
            guesses = Guesses(*fitted(scene.lesson.numbers))
        kept = guesses.best_first(1 / (1 + np.exp(-_CUT_OFFS[0])))
        rles = [scene.found.rle(index) for index in kept.tolist()]
        kept = kept[separate(rles, guesses.classes[kept], max_overlap)]
        fair, overlaps = np.isin(scene.classes, taught), scene.overlaps[kept]
        kept = kept[~scene.unknown[kept] & (overlaps[:, ~fair] < _MATCH_IOU).all(1)]
        classes, none = guesses.classes[kept], np.zeros(len(fair), bool)
        pairs = Pairs.of([scene.overlaps[kept] * (classes[:, None] == scene.classes)], _MATCH_IOU)
        hits = match(pairs, len(kept), none, none[:, None], np.array([_MATCH_IOU]))[:, 0, 0] >= 0
        yield classes, _logit(guesses.confidences[kept]), hits, scene.classes[fair]
