"""Training examples, packed into two arrays that many processes can share."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import msgspec
import numpy as np
from PIL import Image

from sos_ray import masks
from sos_ray.errors import ImageError
from sos_ray.formats import coco, images
from sos_ray.formats.pool import Entry
from sos_ray.storage import Location
from sos_ray.tiling import grid, need
from sos_ray.tiling.grid import Window

_MAX_ASPECT = 100
_MOSTLY_SEEN = 0.7  # of an object's box, in a tile

LEAST_SEEN = 0.3
"""Of an object's box. With less in a tile or a crop, it is passed over like a crowd."""


def too_narrow(size: images.Size) -> str | None:
    """Why an image of this size cannot be trained on."""
    if max(size) <= _MAX_ASPECT * min(size):
        return None
    return "at {} x {}, it would vanish at the size of training: cut it into pieces".format(*size)


def read_example(file: Location, size: images.Size | None) -> Image.Image:
    image = images.read(file, size)
    if cause := too_narrow(image.size):
        raise ImageError(cause)
    return image


class Instance(msgspec.Struct, array_like=True):
    box: tuple[float, ...]
    crowd: bool
    segmentation: masks.Segmentation  # empty where only the box is known
    label: int = 0  # an index into the model's classes


class Example(msgspec.Struct, array_like=True):
    name: str
    size: tuple[int, int] | None  # of the image
    instances: list[Instance]
    window: Window | None = None  # for a tile, in whose pixels the instances then are


class View(NamedTuple):
    """An image, or a tile of it, with the annotations that it shows."""

    entry: Entry
    annotations: list[coco.Annotation]
    window: Window | None = None

    @property
    def size(self) -> images.Size | None:
        return self.window.size if self.window else self.entry.size


def views_of(entry: Entry, annotations: list[coco.Annotation], tile: int | None) -> list[View]:
    """The tiles that show an object, and the whole picture if one is too large for a tile."""
    if not entry.size or not (windows := grid.windows(entry.size, tile)):
        return [View(entry, annotations)]
    boxes, views = np.array([each.box for each in annotations], float), []
    most_seen = np.zeros(len(boxes))
    for window in windows:
        most_seen = np.maximum(most_seen, shares := window.shares_seen(boxes))
        if shares.max() >= LEAST_SEEN:
            views.append(View(entry, [annotations[n] for n in np.flatnonzero(shares)], window))
    if (most_seen < _MOSTLY_SEEN).any():
        visible = ~need.vanish(boxes, max(entry.size)) | (most_seen < _MOSTLY_SEEN)
        views.append(View(entry, [*compress(annotations, visible)]))
    return views


def _instance(each: coco.Annotation, view: View, has_crowds: bool) -> tuple[Any, ...]:
    """The first fields of an `Instance`. A sliver of an object is passed over like a crowd."""
    box, is_crowd, shape = each.box, each.crowd and has_crowds, each.segmentation()
    if (window := view.window) and (size := view.entry.size):
        is_crowd |= bool(window.shares_seen(np.array([box], float))[0] < LEAST_SEEN)
        part = window.cut_out(each.rle(size))
        box, shape = tuple(masks.boxes([part])[0].tolist()), part if each.has_mask else []
    return box, is_crowd, shape


@dataclass(frozen=True)
class Examples:
    data: Any  # (bytes,) uint8: a NumPy array, or a tensor in shared memory
    ends: np.ndarray
    sources: np.ndarray  # for each, the number of its image, which tiles have in common

    @staticmethod
    def pack(
        views: Iterable[View], has_crowds: bool, labels: Mapping[int, int] | None = None
    ) -> "Examples":
        """`labels` are by category id. Without them, all objects are of one class."""
        data, ends, numbers, sources = bytearray(), [0], dict[str, int](), []
        for view in views:
            # Label 0 and no window are left out, so that a model keeps its fingerprint.
            instances = [
                _instance(each, view, has_crowds)
                + ((label,) if labels and (label := labels.get(each.category_id)) else ())
                for each in view.annotations
            ]
            window = [view.window] if view.window else []
            data += msgspec.json.encode((view.entry.name, view.entry.size, instances, *window))
            ends.append(len(data))
            sources.append(numbers.setdefault(view.entry.name, len(numbers)))
        return Examples(np.frombuffer(data, np.uint8), np.array(ends), np.array(sources))

    @property
    def images(self) -> int:
        return int(self.sources[-1]) + 1

    def __len__(self) -> int:
        return len(self.ends) - 1

    def __getitem__(self, index: int) -> Example:
        text = np.asarray(self.data[self.ends[index] : self.ends[index + 1]])
        return msgspec.json.decode(text.data, type=Example)

    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()
