"""A user's annotated images, as examples of their classes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sos_ray import masks
from sos_ray.errors import InputError
from sos_ray.formats import coco, images, jsonio, pool
from sos_ray.storage import Location

_MOST_IMAGES = 32  # each actor runs DINOv2 on them all before it begins


@dataclass(frozen=True)
class Example:
    name: str  # in the pool
    size: images.Size | None  # as the annotation file gives it
    objects: list[coco.Annotation]
    classes: list[str]  # of each object
    crowds: list[coco.Annotation]  # regions that are neither objects nor background
    is_complete: bool = True  # whether all of its objects are among `objects`
    wrong: Sequence[masks.Rle] = ()  # masks that a person has rejected


@dataclass(frozen=True)
class Examples:
    """The examples that steer a search, and where their images are."""

    source: str
    folder: Location
    chosen: list[Example]

    @staticmethod
    def find(dataset: coco.Dataset, folder: Location) -> "Examples":
        """Look for the annotated images in `folder`. Those that it lacks are passed over."""
        require_objects(dataset)
        entries = [each for each in pool.list_pool(folder, dataset) if each.id in dataset.by_image]
        usable = {entry.name: entry.id for entry in entries if not entry.problem}
        if not (chosen := sample(examples_of(dataset, usable), _MOST_IMAGES)):
            cause = next((f": {e.name}: {e.problem}" for e in entries if e.problem), "")
            raise InputError(f"{folder} holds no annotated image of {dataset.source}{cause}")
        return Examples(dataset.source, folder, chosen)

    @property
    def digest(self) -> str:
        """It changes with the chosen objects and their classes, and with nothing else."""
        shapes = [(e.name, e.classes, [a.outline() for a in e.objects]) for e in self.chosen]
        return jsonio.fingerprint(shapes)[:8]


def require_objects(dataset: coco.Dataset) -> None:
    if not any(map(dataset.is_original, dataset.annotations)):
        raise InputError(f"{dataset.source} has no annotated object to learn from")


def examples_of(dataset: coco.Dataset, ids: Mapping[str, int]) -> list[Example]:
    """One for each of these images, which are given by their names in the pool.

    Where all of a class is marked `iscrowd`, as CVAT's brush marks it, those are its objects.
    """
    titles = {category["id"]: str(category["name"]) for category in dataset.categories}
    originals = [each for each in dataset.annotations if dataset.is_original(each)]
    countable = {each.category_id for each in originals if not each.crowd}
    objects, crowds = (defaultdict[int, list[coco.Annotation]](list) for _ in range(2))
    for each in originals:
        is_crowd = each.crowd and each.category_id in countable
        (crowds if is_crowd else objects)[each.image_id].append(each)
    return [
        Example(
            name,
            dataset.images[number].size,
            objects[number],
            [titles[each.category_id] for each in objects[number]],
            crowds[number],
        )
        for name, number in sorted(ids.items())
    ]


def sample(examples: list[Example], most: int) -> list[Example]:
    """Up to `most`, by name, and none if none has an object. The classes take turns to choose."""
    if not any(each.objects for each in examples):
        return []
    seen, turns = Counter[str](), {}
    for each in sorted(examples, key=lambda each: jsonio.stable_id(each.name)):
        seen.update(set(each.classes))
        turns[each.name] = min((seen[name] for name in each.classes), default=most)
    chosen = set(sorted(turns, key=turns.__getitem__)[:most])
    return [each for each in examples if each.name in chosen]
