"""Run-length masks, overlaps and boxes. A box is (x, y, width, height) in pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from hotcoco import mask as coco_mask

Rle = dict[str, Any]
"""COCO's compressed form: `{"size": [height, width], "counts": text}`."""

Segmentation = list[list[float]] | Rle
"""Polygons, or an RLE whose counts are text or a list of run lengths."""


def _as_text(rle: Rle) -> Rle:
    return {"size": rle["size"], "counts": rle["counts"].decode("ascii")}


def encode(mask: np.ndarray) -> Rle:
    """`mask` is (height, width), true or 1 inside the object."""
    return _as_text(coco_mask.encode(np.asfortranarray(mask, dtype=np.uint8)))


def decode(rle: Rle) -> np.ndarray:
    """(height, width) uint8, 1 inside the object."""
    return coco_mask.decode(rle)


def decode_box(rle: Rle) -> tuple[int, int, np.ndarray]:
    """The left and top of the mask's box, and the mask within it."""
    left, top, width, height = boxes([rle])[0].astype(int).tolist()
    return left, top, decode(rle)[top : top + height, left : left + width].copy("K")


def from_edges(edges: np.ndarray, height: int, width: int) -> Rle:
    """The mask that switches on and off at `edges`: sorted offsets, counted column by column."""
    offsets, times = np.unique(edges[edges < height * width], return_counts=True)
    runs = np.diff(offsets[times % 2 == 1], prepend=0, append=height * width)
    return to_rle({"size": [height, width], "counts": runs.tolist()}, height, width)


def to_rle(segmentation: Segmentation, height: int, width: int) -> Rle:
    """Any COCO segmentation as one RLE. Polygons are clipped to the image."""
    if isinstance(segmentation, list):
        pieces = coco_mask.frPyObjects(segmentation, height, width)
        return _as_text(pieces[0] if len(pieces) == 1 else coco_mask.merge(pieces))
    if isinstance(segmentation["counts"], list):
        return _as_text(coco_mask.frPyObjects(segmentation, height, width))
    return segmentation


def areas(rles: Sequence[Rle]) -> np.ndarray:
    """(n,) pixel counts. Raises ValueError for counts that are not an RLE of their size."""
    return np.asarray(coco_mask.area(list(rles)) if rles else [], np.int64)


def boxes(rles: Sequence[Rle]) -> np.ndarray:
    """(n, 4) tight boxes."""
    return coco_mask.toBbox(list(rles)) if rles else np.zeros((0, 4))


def iou(
    a: Sequence[Rle] | np.ndarray, b: Sequence[Rle] | np.ndarray, crowd: Sequence[bool] = ()
) -> np.ndarray:
    """(len(a), len(b)) overlaps of two lists of masks, or of two (n, 4) arrays of boxes.

    Where `crowd` marks an item of `b`, the overlap is the share of `a`'s item that lies inside it.
    """
    if not len(a) or not len(b):
        return np.zeros((len(a), len(b)))
    return coco_mask.iou(a, b, list(crowd) or [False] * len(b))  # type: ignore[arg-type]


def intersections(overlaps: np.ndarray, a_areas: np.ndarray, b_areas: np.ndarray) -> np.ndarray:
    """The shared areas behind a matrix of plain overlaps."""
    return np.rint(overlaps * (a_areas[:, None] + b_areas) / (1 + overlaps))


def rectangle(box: Sequence[float]) -> list[list[float]]:
    """A box as a polygon."""
    x, y, width, height = box
    return [[x, y, x + width, y, x + width, y + height, x, y + height]]


def box_intersections(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(len(a), len(b)) areas that two (n, 4) arrays of boxes share."""
    return iou(a, b, [True] * len(b)) * (a[:, 2] * a[:, 3])[:, None]


def polygon_box(polygons: list[list[float]]) -> list[float]:
    """The box around the polygons' points."""
    flat = polygons[0] if len(polygons) == 1 else [value for piece in polygons for value in piece]
    xs, ys = flat[0::2], flat[1::2]
    x, y = min(xs), min(ys)
    return [x, y, max(xs) - x, max(ys) - y]
