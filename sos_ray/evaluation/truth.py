"""The true objects that masks are judged against."""

from dataclasses import dataclass

from sos_ray import masks
from sos_ray.config import ScoreSettings
from sos_ray.errors import InputError
from sos_ray.formats import coco
from sos_ray.formats.classes import known_ids


@dataclass(frozen=True)
class Truth:
    dataset: coco.Dataset
    known: set[int]  # category ids
    has_crowds: bool

    @staticmethod
    def of(dataset: coco.Dataset, settings: ScoreSettings) -> "Truth":
        has_crowds = dataset.crowds(settings.crowd_as_objects, settings.section)
        truth = Truth(dataset, known_ids(dataset, settings.known), has_crowds)
        wanted = [each for each in dataset.annotations if truth.is_wanted(each)]
        if not wanted:
            raise InputError(f"{dataset.source} has no object outside the known classes to find")
        if boxes := [each.id for each in wanted if not each.has_mask]:
            raise InputError(
                f"{dataset.source}: {len(boxes)} objects have a box but no mask to compare with, "
                f"the first being annotation {boxes[0]}. Give them masks, or list them in --known"
            )
        return truth

    def is_crowd(self, annotation: coco.Annotation) -> bool:
        return annotation.crowd and self.has_crowds

    def is_wanted(self, annotation: coco.Annotation) -> bool:
        return annotation.category_id not in self.known and not self.is_crowd(annotation)

    def rle(self, annotation: coco.Annotation) -> masks.Rle:
        """Its mask. A known object that has only a box is taken to fill it."""
        width, height = self.dataset.size(annotation.image_id)
        if annotation.has_mask:
            return annotation.rle((width, height))
        return masks.to_rle(masks.rectangle(annotation.box), height, width)
