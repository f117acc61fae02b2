"""The true objects that masks are judged against."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sos_ray import masks
from sos_ray.config import ScoreSettings, TrainSettings, TruthSettings
from sos_ray.errors import InputError
from sos_ray.formats import annotations, coco
from sos_ray.formats.classes import known_ids

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Truth:
    dataset: coco.Dataset
    known: set[int]  # category ids
    has_crowds: bool
    judged_by: str = "masks"  # or "boxes", or "masks and boxes": each object by what it has

    @staticmethod
    def of(dataset: coco.Dataset, settings: TruthSettings) -> "Truth":
        has_crowds = dataset.crowds(settings.crowd_as_objects, settings.section)
        truth = Truth(dataset, known_ids(dataset, settings.known), has_crowds)
        wanted = [each for each in dataset.annotations if truth.is_wanted(each)]
        if not wanted:
            raise InputError(f"{dataset.source} has no object outside the known classes to find")
        if pseudo := sum(each.pseudo for each in wanted):
            log.warning("%s: %d objects are model-labelled, not truth", dataset.source, pseudo)
        if boxes := sum(not each.has_mask for each in wanted):
            log.warning("%s: %d objects have no mask, and go by their box", dataset.source, boxes)
        kinds = ["masks"] * (boxes < len(wanted)) + ["boxes"] * bool(boxes)
        return replace(truth, judged_by=" and ".join(kinds))

    @staticmethod
    def for_validation(settings: TrainSettings) -> "Truth":
        rules = ScoreSettings(known=settings.val_known, crowd_as_objects=settings.crowd_as_objects)
        return Truth.of(annotations.read(str(settings.val_truth)), rules)

    def is_crowd(self, annotation: coco.Annotation) -> bool:
        return annotation.crowd and self.has_crowds

    def is_wanted(self, annotation: coco.Annotation) -> bool:
        return annotation.category_id not in self.known and not self.is_crowd(annotation)

    def overlaps(
        self, found: Sequence[masks.Rle], objects: Sequence[coco.Annotation]
    ) -> np.ndarray:
        """(found, objects) IoUs within one image. For a crowd, the share that lies inside it."""
        crowds = list(map(self.is_crowd, objects))
        shapes = [each.rle(self.dataset.size(each.image_id)) for each in objects]
        overlaps = masks.iou(found, shapes, crowds)
        if boxed := [n for n, a in enumerate(objects) if not a.has_mask and self.is_wanted(a)]:
            boxes = np.array([objects[n].box for n in boxed], float)
            overlaps[:, boxed] = masks.iou(masks.boxes(found), boxes)
        return overlaps
