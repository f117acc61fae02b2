"""A run's masks, image by image, without a Python object for each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sos_ray import masks
from sos_ray.formats.shards import Head, Shards


@dataclass(frozen=True, slots=True)
class StoredMasks:
    """One image's masks, in falling score."""

    size: tuple[int, int]  # width and height
    counts: list[str]
    scores: np.ndarray  # (n,)
    areas: np.ndarray  # (n,)
    boxes: np.ndarray  # (n, 4) float64
    features: np.ndarray | None = None  # (n, features) float32, in a run that ranks
    parents: list[int | None] | None = None  # indices, where any mask is a part

    def __len__(self) -> int:
        return len(self.counts)

    def take(self, indices: Any) -> "StoredMasks":
        """Some of the masks, without their features and parents."""
        columns = (column[indices] for column in (self.scores, self.areas, self.boxes))
        return StoredMasks(self.size, [self.counts[index] for index in indices], *columns)

    def ancestors(self, index: int) -> list[int]:
        """The mask's parent, that one's parent, and so on."""
        parent = self.parents[index] if self.parents else None
        return [] if parent is None else [parent, *self.ancestors(parent)]

    def rle(self, index: int) -> masks.Rle:
        return {"size": [self.size[1], self.size[0]], "counts": self.counts[index]}


def numbers(array: pa.Array) -> np.ndarray:
    """An Arrow array without nulls, for NumPy. `to_numpy` would import pandas."""
    return np.from_dlpack(array)


def stored_masks(shards: Shards, wanted: dict[str, Head]) -> Iterator[tuple[str, StoredMasks]]:
    """The masks of the labeled images in `wanted`, by name, in no set order."""
    for table in shards.tables(wanted, ["file_name", "width", "height", "masks"]):
        for batch in table.to_batches():
            every = batch["masks"].flatten()
            counts = every.field("counts").to_pylist()
            scores, areas = numbers(every.field("score")), numbers(every.field("area"))
            boxes = numbers(every.field("bbox").flatten()).reshape(-1, 4).astype(float)
            features = parents = None
            present = {field.name for field in every.type}
            if "features" in present and every.field("features").null_count < len(every):
                features = numbers(every.field("features").flatten()).reshape(len(every), -1)
            if "parent" in present and every.field("parent").null_count < len(every):
                parents = every.field("parent").to_pylist()
            columns = [*batch.columns[:3], batch["masks"].value_lengths()]
            start = 0
            for name, width, height, length in zip(*(c.to_pylist() for c in columns), strict=True):
                part = slice(start, start := start + (length or 0))
                found = StoredMasks(
                    (width, height), counts[part], scores[part], areas[part], boxes[part],
                    None if features is None else features[part], parents and parents[part],
                )  # fmt: skip
                yield name, found
