"""An annotation's or a result's shape, as tools write it, checked and made plain."""

import math
from collections import Counter
from typing import Any

import msgspec
import numpy as np

from sos_ray import masks
from sos_ray.errors import InputError

MAX_COORDINATE = 1_000_000
SHORT_POLYGONS = "polygons under three points, passed over"


class RleFields(msgspec.Struct, gc=False):
    size: tuple[int, int]  # height and width
    counts: str | list[int]


Written = list[list[float] | float] | RleFields | None
"""A `segmentation`: polygons, one flat polygon, an RLE or nothing."""


def image_size(width: float | None, height: float | None, where: object) -> tuple[int, int] | None:
    """None where a side is missing or 0."""
    if not (width and height):
        return None
    if not (1 <= width < 2**31 and 1 <= height < 2**31):
        raise InputError(f"{where} has the size {width:g} x {height:g}")
    return int(width), int(height)


def rle(fields: RleFields) -> masks.Rle:
    """Raises ValueError for run lengths that no mask has."""
    (height, width), counts = fields.size, fields.counts
    if min(height, width) < 1 or max(height, width) > MAX_COORDINATE or height * width >= 2**32:
        raise ValueError(f"its mask claims a size of {width} x {height} px, which RLE cannot have")
    if isinstance(counts, list) and (min(counts, default=0) < 0 or sum(counts) > height * width):
        raise ValueError("its RLE counts are negative, or add up to more than its size")
    if isinstance(counts, str) and counts.startswith(("b'", 'b"')):
        raise ValueError("its RLE counts are Python's b'...' form: decode the bytes before saving")
    return masks.to_rle({"size": [height, width], "counts": counts}, height, width)


def polygons(written: list[Any], repairs: Counter[str]) -> list[list[float]]:
    """The polygons of three points or more. Raises ValueError for what is no polygon."""
    first = written[0]
    usual = len(written) == 1 and type(first) is list and len(first) >= 6 and not len(first) % 2
    if usual and math.isfinite(sum(first)):
        return written
    pieces = written if isinstance(written[0], list) else [written]
    if len(set(map(type, written))) > 1 or any(len(p) % 2 and len(p) > 6 for p in pieces):
        raise ValueError("its polygon is not a list of x, y pairs")
    kept = [piece for piece in pieces if len(piece) >= 6]
    if len(kept) < len(pieces) and (short := sum(0 < len(piece) < 6 for piece in pieces)):
        repairs[SHORT_POLYGONS] += short
    if not all(math.isfinite(sum(piece)) for piece in kept):
        raise ValueError("its polygon holds a value that is not a finite number")
    return kept


def check_box(box: list[float]) -> list[float]:
    if not abs(box[0]) + abs(box[1]) + abs(box[2]) + abs(box[3]) <= MAX_COORDINATE:
        raise ValueError(f"its coordinates are not numbers within {MAX_COORDINATE:,} px")
    return box


def plain_box(written: list[float] | None) -> list[float] | None:
    """With a positive size, even if it was drawn backwards. None where it covers nothing."""
    if not written or len(written) != 4:
        return None
    x, y, width, height = check_box(written)
    box = [min(x, x + width), min(y, y + height), abs(width), abs(height)]
    return box if width and height else None


def turned(box: list[float], degrees: float) -> list[list[float]]:
    """A box as a polygon, turned clockwise about its centre, as CVAT's `rotation` means."""
    corners = np.reshape(masks.rectangle(box), (4, 2))
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    centre = corners.mean(0)
    return [((corners - centre) @ [[cos, sin], [-sin, cos]] + centre).round(4).ravel().tolist()]


def require_pixels(boxes: list[tuple[float, ...]], what: str, source: str) -> None:
    """Refuse shapes whose every place and size is within a pixel."""
    if boxes and all(max(box) <= 1.05 for box in boxes):
        raise InputError(
            f"{source}: all of its {what} lie between 0 and 1, as shares of the image would. "
            "COCO takes pixels: multiply them by each image's width and height"
        )
