"""What an importer has found, and the COCO data that it amounts to."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from sos_ray import masks
from sos_ray.errors import InputError
from sos_ray.formats import coco, jsonio, shapes
from sos_ray.formats.images import Size
from sos_ray.storage import Location

NO_AREA = "points and lines, passed over"
UNNAMED = "object"

_ELLIPSE_GAP = 0.1  # pixels between the curve and its polygon, at most

Shape = dict[str, Any]
"""The keys of a COCO annotation that say where it is."""


def box(corners: Sequence[float]) -> Shape:
    """An object without a mask, around points given as x, y, x, y."""
    if not all(map(math.isfinite, corners)):
        raise ValueError("its box holds a value that is not a finite number")
    around = shapes.check_box(masks.polygon_box([list(corners)]))
    return {"bbox": [round(value, 6) for value in around]}


def polygons(pieces: list[list[float]]) -> Shape:
    if kept := shapes.polygons(pieces, Counter()):
        shapes.check_box(masks.polygon_box(kept))
    return {"segmentation": pieces}


def ellipse(x: float, y: float, across: float, down: float, radians: float = 0) -> list[float]:
    """As a polygon, from its centre and its two radii, turned clockwise."""
    shapes.check_box([x, y, across, down])
    radius = max(abs(across), abs(down), 1)
    quarter = max(4, math.ceil(math.pi / math.acos(1 - _ELLIPSE_GAP / radius) / 4))
    angles = np.linspace(0, 2 * math.pi, 4 * quarter, endpoint=False)
    points = np.column_stack([across * np.cos(angles), down * np.sin(angles)])
    cos, sin = math.cos(radians), math.sin(radians)
    return (points @ [[cos, sin], [-sin, cos]] + (x, y)).round(2).ravel().tolist()


@contextmanager
def naming(where: str) -> Iterator[None]:
    """Within it, a ValueError is bad input at `where`."""
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise InputError(f"{where}: {error}") from error


@dataclass
class _Image:
    origin: Location
    size: Size | None
    objects: list[tuple[str | int, Shape]]


@dataclass
class Draft:
    source: Location
    classes: Mapping[int, str] | None = None  # by index, where the format numbers them
    files: list[Location] = field(default_factory=list)  # those that hold the annotations
    repairs: Counter[str] = field(default_factory=Counter)
    _images: dict[str, _Image] = field(default_factory=dict)

    def add(
        self,
        name: str,
        size: Size | None,
        objects: Iterable[tuple[str | int, Shape]],
        origin: Location,
    ) -> None:
        """An image, and for each object its class: a name, or else an index of `classes`."""
        image, other = _Image(origin, size, list(objects)), self._images.get(name)
        if other and other.objects and image.objects:
            where = f"{other.origin} and {origin} both annotate"
            if other.origin == origin:
                where = f"{origin} has two sets of annotations for"
            raise InputError(f"{where} {name}: remove one, or correct the image's name")
        if not other or image.objects:
            self._images[name] = image

    def parts(self) -> dict[str, msgspec.Raw]:
        """The lists of a COCO file. An id depends on its image's name and its place there alone."""
        if self.classes is None:
            used = {label for image in self._images.values() for label, _ in image.objects}
            ids = {label: number for number, label in enumerate(sorted(used), 1)}
            categories = [{"id": number, "name": label} for label, number in ids.items()]
        else:
            ids = {index: index + 1 for index in sorted(self.classes)}
            categories = [{"id": n + 1, "name": self.classes[n]} for n in sorted(self.classes)]
        records, annotations = [], []
        for name, image in sorted(self._images.items()):
            image_id = jsonio.stable_id(name)
            size = dict(zip(("width", "height"), image.size or (), strict=False))
            records.append({"id": image_id, "file_name": name} | size)
            annotations += [
                {"id": jsonio.stable_id(f"{name}\n{place}"), "image_id": image_id}
                | {"category_id": ids[label], "iscrowd": 0, **shape}
                for place, (label, shape) in enumerate(image.objects)
            ]
        lists = {"images": records, "categories": categories, "annotations": annotations}
        return {key: msgspec.Raw(msgspec.json.encode(items)) for key, items in lists.items()}

    def dataset(self) -> coco.Dataset:
        dataset = coco.from_parts(self.parts(), self.source)
        dataset.repairs += self.repairs
        dataset.imported_from = self.files
        return dataset
