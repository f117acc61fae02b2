"""Run-length masks, overlaps and boxes. A box is (x, y, width, height) in pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from hotcoco import mask as coco_mask

from sos_ray.errors import InputError

MAX_PIXELS = 200_000_000
"""The largest image that is read."""

_ONE_PIXEL_MORE = np.array([-1.0, -1.0, 2.0, 2.0])
_MAX_RUN = 2**32 - 1
_CHEAP_TO_DECODE = 100_000  # pixels
_COMPARED_AT_ONCE = 512  # masks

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


def to_edges(rle: Rle) -> np.ndarray:
    """The offsets, counted column by column, at which the mask switches on and off in turn."""
    # COCO writes a number in 5-bit digits, low ones first. Bit 5 says that another digit follows.
    digits = np.frombuffer(rle["counts"].encode(), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(digits < 32)
    if not len(ends):
        return np.zeros(0, np.int64)
    lengths = np.diff(ends, prepend=-1)
    starts = ends - lengths + 1
    places = np.arange(len(digits)) - starts.repeat(lengths)
    runs = np.add.reduceat((digits & 31) << 5 * places, starts)
    runs -= (digits[ends] >> 4) << 5 * lengths  # bit 4 of the last digit is the sign
    # From the fourth on, a number is the difference from the run before last.
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs.cumsum()[: len(runs) // 2 * 2]


def from_edges(edges: np.ndarray, height: int, width: int) -> Rle:
    """The mask that switches on and off at `edges`: sorted offsets, counted column by column."""
    offsets, times = np.unique(edges[edges < height * width], return_counts=True)
    runs = np.diff(offsets[times % 2 == 1], prepend=0, append=height * width)
    return to_rle({"size": [height, width], "counts": runs.tolist()}, height, width)


def decode_box(rle: Rle) -> tuple[int, int, np.ndarray]:
    """The left and top of the mask's box, and the mask within it. It costs just that box."""
    left, top, width, height = boxes([rle])[0].astype(int).tolist()
    if rle["size"][0] * rle["size"][1] <= _CHEAP_TO_DECODE:
        return left, top, decode(rle)[top : top + height, left : left + width].copy("K")
    if width * height > MAX_PIXELS:
        raise InputError(f"a mask spans {width} x {height} px, past the limit of an image's size")
    on, off = to_edges(rle).reshape(-1, 2).T
    on, lengths = on[off > on], (off - on)[off > on]
    # A run that passes into the next column makes the box as tall as the image, so it stays whole.
    x, y = np.divmod(on, rle["size"][0])
    on = (x - left) * height + y - top
    runs = np.diff(np.column_stack([on, on + lengths]).ravel(), prepend=0, append=width * height)
    inside = (np.arange(len(runs)) % 2).astype(np.uint8).repeat(runs)
    return left, top, inside.reshape(width, height).T


def encode_box(left: int, top: int, inside: np.ndarray, height: int, width: int) -> Rle:
    """The reverse of `decode_box`, for an image of `height` and `width`."""
    columns = np.zeros((inside.shape[1], inside.shape[0] + 2), bool)
    columns[:, 1:-1] = inside.T
    x, y = np.divmod(np.flatnonzero(columns[:, 1:] != columns[:, :-1]), inside.shape[0] + 1)
    return from_edges((x + left) * height + y + top, height, width)


def to_rle(segmentation: Segmentation, height: int, width: int) -> Rle:
    """Any COCO segmentation as one RLE. Polygons are clipped to the image."""
    if height * width > _MAX_RUN:
        raise InputError(f"an image of {width} x {height} px is too large for COCO's masks")
    if isinstance(segmentation, list):
        if not segmentation:
            return from_edges(np.zeros(0, np.int64), height, width)
        pieces = coco_mask.frPyObjects(segmentation, height, width)
        return _as_text(pieces[0] if len(pieces) == 1 else coco_mask.merge(pieces))
    if isinstance(segmentation["counts"], list):
        return _as_text(coco_mask.frPyObjects(segmentation, height, width))
    return segmentation


def union(rles: Sequence[Rle]) -> Rle:
    return _as_text(coco_mask.merge(list(rles)))


def intersection(rles: Sequence[Rle]) -> Rle:
    return _as_text(coco_mask.merge(list(rles), intersect=True))


def areas(rles: Sequence[Rle]) -> np.ndarray:
    """(n,) pixel counts. Raises ValueError for counts that are not an RLE of their size."""
    return np.asarray(coco_mask.area(list(rles)) if rles else [], np.int64)


def boxes(rles: Sequence[Rle]) -> np.ndarray:
    """(n, 4) tight boxes."""
    return coco_mask.toBbox(list(rles)) if rles else np.zeros((0, 4))


def box_lengths(boxes: np.ndarray) -> np.ndarray:
    """(n,): the side of a square as large as each box."""
    return np.sqrt(boxes[:, 2:].prod(1))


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


def one_pixel_wider(boxes: np.ndarray) -> np.ndarray:
    """(n, 4) boxes that surely hold their polygons' pixels, which may pass the points by one."""
    return boxes + _ONE_PIXEL_MORE


def box_intersections(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(len(a), len(b)) areas that two (n, 4) arrays of boxes share."""
    return iou(a, b, [True] * len(b)) * (a[:, 2] * a[:, 3])[:, None]


def polygon_box(polygons: list[list[float]]) -> list[float]:
    """The box around the polygons' points."""
    flat = polygons[0] if len(polygons) == 1 else [value for piece in polygons for value in piece]
    xs, ys = flat[0::2], flat[1::2]
    x, y = min(xs), min(ys)
    return [x, y, max(xs) - x, max(ys) - y]


def without_clashes(clashes: np.ndarray) -> list[int]:
    """Of masks from the best down, each that clashes with no kept one. `clashes` is (n, n)."""
    kept, lost = [], np.zeros(len(clashes), bool)
    for index in range(len(clashes)):
        if not lost[index]:
            kept.append(index)
            lost |= clashes[index]
    return kept


def distinct(rles: Sequence[Rle], max_overlap: float) -> list[int]:
    """Of masks from the best down, each that overlaps no kept one by more than `max_overlap`."""
    kept: list[int] = []
    for start in range(0, len(rles), _COMPARED_AT_ONCE):
        some = rles[start : start + _COMPARED_AT_ONCE]
        free = np.flatnonzero((iou(some, [rles[index] for index in kept]) <= max_overlap).all(1))
        some = [some[index] for index in free.tolist()]
        kept += (start + free[without_clashes(iou(some, some) > max_overlap)]).tolist()
    return kept
