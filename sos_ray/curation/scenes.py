"""An image's masks beside what a person has said of it: the material to learn classes from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sos_ray import masks
from sos_ray.curation import classifier
from sos_ray.curation.classifier import Lesson
from sos_ray.formats.examples import Example
from sos_ray.table import MaskTable

_BACKGROUND_IOU, _OBJECT_IOU = 0.35, 0.65  # between them, a mask is partly its object
# A mask's box fits a box more easily than the mask fits the object, so its IoU counts for less.
_BOX_POWER = 1.5
_TOUCHING_IOU = 0.1
_WITHIN = 0.5  # of a mask's area


@dataclass(frozen=True)
class Scene:
    """The masks of an image, or of a strip of it, beside its objects."""

    found: MaskTable
    lesson: Lesson | None  # None where there is no mask
    overlaps: np.ndarray  # (masks, objects)
    classes: np.ndarray  # of the objects
    unknown: np.ndarray  # (masks,) bool: nobody has said what it is

    @staticmethod
    def of(example: Example, found: MaskTable, names: list[str]) -> "Scene":
        objects, classes = example.objects, np.searchsorted(names, example.classes)
        overlaps = masks.iou(found.boxes, np.array([each.box for each in objects], float))
        drawn = np.array([each.has_mask for each in objects], bool)
        shapes = [each.rle(found.size) for each in objects if each.has_mask]
        overlaps[:, drawn] = masks.iou(found.rles, shapes)
        # One more object, which no mask overlaps, for the images that have none.
        fits = np.pad(overlaps ** np.where(drawn, 1, _BOX_POWER), ((0, 0), (0, 1)))
        shares = np.interp(fits.max(1), (_BACKGROUND_IOU, _OBJECT_IOU), (0, 1))
        crowds = [each.rle(found.size) for each in example.crowds]
        unknown = _lies_within(found, crowds) & (shares == 0)
        if not example.is_complete:
            # Of the rest, all that is known is that a part of an object is not a whole one.
            is_settled = _lies_within(found, shapes) | (fits.max(1) > _BACKGROUND_IOU)
            is_settled |= masks.iou(found.rles, example.wrong).max(1, initial=0) > _OBJECT_IOU
            unknown |= ~is_settled
        lesson = None
        if len(found):
            nearest = np.append(classes, 0)[fits.argmax(1)]
            lesson = Lesson(classifier.describe(found), nearest, shares, np.ones(len(found)))
        return Scene(found, lesson, overlaps, classes, unknown)

    def take(self, chosen: np.ndarray, objects: np.ndarray) -> "Scene":
        lesson = self.lesson.take(chosen) if self.lesson and len(chosen) else None
        overlaps, classes = self.overlaps[chosen][:, objects], self.classes[objects]
        return Scene(self.found.take(chosen), lesson, overlaps, classes, self.unknown[chosen])

    def strips(self, objects: np.ndarray, count: int) -> list["Scene"]:
        """Cut from left to right into parts that stand in for several images. `objects`: boxes."""
        centres = objects[:, 0] + objects[:, 2] / 2
        count = min(count, len(centres))
        borders = np.quantile(centres, np.arange(1, count) / count)
        of_objects = borders.searchsorted(centres)
        of_masks = borders.searchsorted(self.found.boxes[:, 0] + self.found.boxes[:, 2] / 2)
        touching = self.overlaps.max(1) > _TOUCHING_IOU
        of_masks[touching] = of_objects[self.overlaps[touching].argmax(1)]
        return [self.take(np.flatnonzero(of_masks == n), of_objects == n) for n in range(count)]


def _lies_within(found: MaskTable, regions: list[masks.Rle]) -> np.ndarray:
    return masks.iou(found.rles, regions, [True] * len(regions)).max(1, initial=0) > _WITHIN


def lessons_of(scenes: Sequence[Scene]) -> list[Lesson]:
    return [each.lesson.take(~each.unknown) for each in scenes if each.lesson]


def without_undrawn(scenes: list[Scene], others: list[Scene], classes: np.ndarray) -> list[Scene]:
    """A mask that touches no object, and is like one of `classes`, may be one that nobody drew.

    The objects to compare with are those of `scenes` and of the `others`.
    """
    if not (lessons := [each.lesson for each in [*scenes, *others] if each.lesson]):
        return scenes
    every = Lesson.joined(lessons)
    wanted = replace(every, shares=every.shares * np.isin(every.classes, classes))
    is_alike = classifier.look_alike_test(wanted)

    def marked(scene: Scene) -> Scene:
        apart = scene.overlaps.max(1, initial=0) < _TOUCHING_IOU
        undrawn = apart & is_alike(scene.lesson.numbers) if scene.lesson else apart
        return replace(scene, unknown=scene.unknown | undrawn)

    return [*map(marked, scenes)]
