"""Which images and classes `train` learns from, and which it keeps back to measure itself."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sos_ray.config import TrainSettings
from sos_ray.errors import ImageError, InputError
from sos_ray.evaluation.truth import Truth
from sos_ray.formats import coco, pool
from sos_ray.formats.classes import Category, classes_of
from sos_ray.models.examples import Examples, View, read_example, too_narrow, views_of
from sos_ray.models.trainable import Facts
from sos_ray.stages import Summary
from sos_ray.stages.inputs import read_annotations
from sos_ray.storage import Location, Place
from sos_ray.store.model import name_digests
from sos_ray.tiling import need

_ENOUGH_TO_HOLD_OUT = 40  # hand-annotated images
_HELD_SHARE = 0.1
_MOST_HELD = 200
_LARGE_OBJECT = 0.9  # as a quantile
_MANY = 0.1  # of the objects


@dataclass(frozen=True)
class TrainingData:
    dataset: coco.Dataset
    entries: list[pool.Entry]  # that have an object: any other would teach that all is background
    has_crowds: bool
    classes: list[Category]  # none where they are pooled
    failures: dict[str, str]
    tile: int | None = None  # the side of the tiles that larger images are cut into

    @staticmethod
    def read(annotations: Place, folder: Location, settings: TrainSettings) -> "TrainingData":
        dataset = read_annotations(annotations, settings.known)
        has_crowds = dataset.crowds(settings.crowd_as_objects, "train")
        objects = [each for each in dataset.annotations if not (each.crowd and has_crowds)]
        if not any(each.has_mask for each in objects):
            raise InputError(f"{dataset.source} has no object with a mask to train on")
        with_objects = {each.image_id for each in objects}
        entries = [entry for entry in pool.list_pool(folder, dataset) if entry.id in with_objects]
        failures = {entry.name: entry.problem for entry in entries if entry.problem}
        failures |= {e.name: cause for e in entries if e.size and (cause := too_narrow(e.size))}
        usable = sorted((e for e in entries if e.name not in failures), key=lambda e: e.name)
        for entry in usable:
            try:
                read_example(folder / entry.name, entry.size)
                break
            except ImageError as error:
                failures[entry.name] = str(error)
        else:
            name, cause = next(iter(failures.items()))
            raise InputError(f"none of the images of {dataset.source} can be used: {name}: {cause}")
        return TrainingData(dataset, usable, has_crowds, [], failures)

    def _objects(self, entries: list[pool.Entry]) -> list[coco.Annotation]:
        every = (each for entry in entries for each in self.dataset.by_image[entry.id])
        return [each for each in every if not (each.crowd and self.has_crowds)]

    def has_named_pseudo_annotations(self) -> bool:
        """As `merge --find classes` writes them."""
        dataset = self.dataset
        made = [each for each in dataset.annotations if each.pseudo]
        named = [each for each in made if each.category_id != dataset.pseudo_category]
        # A few masks that a person named, among many unnamed ones, are no such file.
        return 0 < len(named) == len(made) or any(not each.confirmed for each in named)

    def with_classes(self) -> "TrainingData":
        """Those that have an object, in the file's order."""
        used = {each.category_id for each in self._objects(self.entries)}
        classes = [each for number, each in classes_of(self.dataset).items() if number in used]
        return replace(self, classes=list(dict.fromkeys(classes)))

    def tiled(self, asked: str | int) -> "TrainingData":
        """`asked` is the setting `tile`."""
        if asked != "auto":
            return replace(self, tile=asked) if isinstance(asked, int) else self
        sides = {entry.id: max(entry.size) for entry in self.entries if entry.size}
        if not need.may_gain(max(sides.values(), default=0)):
            return self
        objects = [each for each in self._objects(self.entries) if each.image_id in sides]
        boxes, long_sides = zip(
            *((each.box, sides[each.image_id]) for each in objects), strict=True
        )
        return replace(self, tile=need.side_for_objects(np.array(boxes), np.array(long_sides)))

    @cached_property
    def views(self) -> list[View]:
        views, by_image = list[View](), self.dataset.by_image
        for entry in self.entries:
            try:
                views += views_of(entry, by_image[entry.id], self.tile)
            except ImageError as error:
                raise InputError(f"{entry.name}: {error}") from error
        return views

    def examples(self) -> Examples:
        places = {each: place for place, each in enumerate(self.classes)}
        labels = {number: places.get(c, 0) for number, c in classes_of(self.dataset).items()}
        return Examples.pack(self.views, self.has_crowds, labels)

    @cached_property
    def facts(self) -> Facts:
        shown = [
            (view.size, [each for each in view.annotations if not (each.crowd and self.has_crowds)])
            for view in self.views
        ]
        lengths = [max(each.box[2:]) / min(size) for size, own in shown if size for each in own]
        large = float(np.quantile(lengths or [1], _LARGE_OBJECT))
        objects, most = self._objects(self.entries), max(len(own) for _, own in shown)
        unnamed = sum(each.category_id == self.dataset.pseudo_category for each in objects)
        has_unnamed = unnamed >= _MANY * len(objects)
        has_pseudo = has_unnamed or sum(each.pseudo for each in objects) >= _MANY * len(objects)
        return Facts(len(shown), len(self.classes), most, large, has_unnamed, has_pseudo)

    def summary(self) -> Summary:
        objects = self._objects(self.entries)
        annotated = {
            a.image_id for a in self.dataset.annotations if not (a.crowd and self.has_crowds)
        }
        return {
            "images": len(self.entries),
            "images_without_objects": len(self.dataset.images) - len(annotated),
            "objects": len(objects),
            "pseudo": sum(each.pseudo for each in objects),
            "boxes_only": sum(not each.has_mask for each in objects),
            "classes": [each.name for each in self.classes],
            "failures": self.failures,
        }

    def held_out(self, settings: TrainSettings, seen: np.ndarray) -> list[pool.Entry]:
        """Hand-annotated images. None is among the `seen` of the model to start from.

        They are the first by their names' digests, so a growing pool keeps most of them.
        """
        originals = filter(self.dataset.is_original, self._objects(self.entries))
        ids = {each.image_id for each in originals}
        annotated = [entry for entry in self.entries if entry.id in ids and entry.size]
        if (count := settings.hold_out) is None:
            is_wanted = settings.preset == "dinov2" and not settings.val_truth
            is_enough = is_wanted and len(annotated) >= _ENOUGH_TO_HOLD_OUT
            count = min(round(_HELD_SHARE * len(annotated)), _MOST_HELD) if is_enough else 0
        elif count >= max(len(annotated), 1):
            raise InputError(
                f"train.hold_out is {count}, but {self.dataset.source} has just "
                f"{len(annotated)} hand-annotated images, and some must be left to learn from"
            )
        if not count:
            return []
        digests = name_digests(entry.name for entry in annotated)
        order = np.argsort(digests, kind="stable")
        # A class's only images are needed for learning it.
        left = Counter(c for entry in self.entries for c in self._classes_in(entry))
        chosen: list[pool.Entry] = []
        for index in order[~np.isin(digests[order], seen)].tolist():
            own = self._classes_in(annotated[index])
            if len(chosen) < count and all(left[each] > 1 for each in own):
                chosen.append(annotated[index])
                left.subtract(own)
        return chosen

    def _classes_in(self, entry: pool.Entry) -> set[int]:
        return {each.category_id for each in self._objects([entry])} if self.classes else set()

    def without(self, entries: list[pool.Entry]) -> "TrainingData":
        ids = {entry.id for entry in entries}
        return replace(self, entries=[entry for entry in self.entries if entry.id not in ids])

    def truth_of(self, entries: list[pool.Entry]) -> Truth:
        """Their hand annotations alone."""
        whole = self.dataset
        every = (each for entry in entries for each in whole.by_image[entry.id])
        part = coco.Dataset(
            whole.source,
            {entry.id: whole.images[entry.id] for entry in entries},
            list(filter(whole.is_original, every)),
            whole.categories,
            whole.category_ids,
        )
        return Truth(part, set(), self.has_crowds)
