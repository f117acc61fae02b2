"""Training examples, packed into two arrays that many processes can share."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from sos_ray import masks
from sos_ray.errors import ImageError
from sos_ray.formats import coco, images
from sos_ray.formats.pool import Entry
from sos_ray.storage import Location

_MAX_ASPECT = 100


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
    size: tuple[int, int] | None
    instances: list[Instance]


@dataclass(frozen=True)
class Examples:
    data: Any  # (bytes,) uint8: a NumPy array, or a tensor in shared memory
    ends: np.ndarray

    @staticmethod
    def pack(
        dataset: coco.Dataset,
        entries: Iterable[Entry],
        has_crowds: bool,
        labels: Mapping[int, int] | None = None,
    ) -> "Examples":
        """`labels` are by category id. Without them, all objects are of one class."""
        data, ends = bytearray(), [0]
        for entry in entries:
            instances = [
                (each.box, each.crowd and has_crowds, each.segmentation())
                # Label 0 is left out, so that a model without classes keeps its fingerprint.
                + ((label,) if labels and (label := labels.get(each.category_id)) else ())
                for each in dataset.by_image[entry.id]
            ]
            data += msgspec.json.encode((entry.name, entry.size, instances))
            ends.append(len(data))
        return Examples(np.frombuffer(data, np.uint8), np.array(ends))

    def __len__(self) -> int:
        return len(self.ends) - 1

    def __getitem__(self, index: int) -> Example:
        text = np.asarray(self.data[self.ends[index] : self.ends[index + 1]])
        return msgspec.json.decode(text.data, type=Example)

    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()
