"""Where an image's tiles lie, and the way of a mask between a tile and the image."""

from collections.abc import Iterator
from itertools import batched
from typing import NamedTuple

import numpy as np
from PIL import Image

from sos_ray import masks
from sos_ray.errors import ImageError
from sos_ray.formats.images import Size

_LEAST_OVERLAP = 0.2  # of a tile's side
_MOST_TILES = 4096


class Window(NamedTuple):
    """A tile's place in its image, as Pillow's `crop` takes it."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> Size:
        return self.right - self.left, self.bottom - self.top

    @property
    def box(self) -> list[float]:
        return [self.left, self.top, *self.size]

    def mask(self, size: Size) -> masks.Rle:
        """Its pixels, in an image of `size`."""
        return masks.to_rle(masks.rectangle(self.box), size[1], size[0])

    def cut_out(self, rle: masks.Rle) -> masks.Rle:
        """The part of an image's mask that is in this tile, in the tile's own pixels."""
        inside = masks.intersection([rle, self.mask(rle["size"][::-1])])
        return _moved(inside, -self.left, -self.top, self.size)

    def put_back(self, rle: masks.Rle, size: Size) -> masks.Rle:
        """A mask of this tile, in an image of `size`."""
        return _moved(rle, self.left, self.top, size)

    def shares_seen(self, boxes: np.ndarray) -> np.ndarray:
        """(n,): how much of each of the image's boxes is in this tile."""
        return masks.iou(boxes, np.array([self.box], float), [True])[:, 0]


def _moved(rle: masks.Rle, across: int, down: int, size: Size) -> masks.Rle:
    left, top, inside = masks.decode_box(rle)
    return masks.encode_box(left + across, top + down, inside, size[1], size[0])


def windows(size: Size, side: int | None) -> list[Window]:
    """Evenly spread, row by row. There are none where one would hold the whole image."""
    if side is None or max(size) <= side:
        return []
    columns, rows = (_spans(length, side) for length in size)
    if (count := len(columns) * len(rows)) > _MOST_TILES:
        raise ImageError(
            f"it would take {count} tiles of {side} px, past the limit of {_MOST_TILES}: raise tile"
        )
    return [Window(left, top, right, bottom) for top, bottom in rows for left, right in columns]


def crops(image: Image.Image, windows: list[Window], at_once: int) -> Iterator[list[Image.Image]]:
    """The tiles' pixels, a batch at a time: all of them together would outweigh the image."""
    return ([image.crop(window) for window in some] for some in batched(windows, at_once))


def _spans(length: int, side: int) -> list[tuple[int, int]]:
    side = min(side, length)
    count = 1 + int(np.ceil((length - side) / (side * (1 - _LEAST_OVERLAP))))
    starts = np.linspace(0, length - side, count).round().astype(int).tolist()
    return [(start, start + side) for start in starts]
