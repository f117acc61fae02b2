"""A run's masks, image by image, without a Python object for each."""

from collections.abc import Iterator
from dataclasses import dataclass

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

    def __len__(self) -> int:
        return len(self.counts)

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
            columns = [*batch.columns[:3], batch["masks"].value_lengths()]
            start = 0
            for name, width, height, length in zip(*(c.to_pylist() for c in columns), strict=True):
                part = slice(start, start := start + (length or 0))
                found = StoredMasks(
                    (width, height), counts[part], scores[part], areas[part], boxes[part]
                )
                yield name, found
