"""Masks as outlines, for the page and for overlay pictures."""

import colorsys
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from sos_ray import masks
from sos_ray.formats import polygons

PICTURE_SIDE = 1024


def colour(index: int) -> tuple[int, ...]:
    """Far from the colours of the indices before it."""
    return tuple(round(255 * v) for v in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.85, 1))


def path(rle: masks.Rle, fineness: float | None = None) -> str:
    """An SVG path in the image's pixels, of which it shows no detail under `fineness`."""
    fineness = max(1, fineness or max(rle["size"]) / PICTURE_SIDE)
    pieces = polygons.pieces(rle, fineness * 0.75, max(1, int(fineness / 2)))
    rings = (ring.ravel().tolist() for piece in pieces for ring in piece)
    return "".join(f"M{' '.join(map(str, ring))}Z" for ring in rings)


def jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=88)
    return file.getvalue()


def overlay(
    image: Image.Image, rles: Sequence[masks.Rle], class_names: np.ndarray | None = None
) -> Image.Image:
    """`image` with each mask tinted and outlined, the smallest on top. A class has one colour."""
    from scipy.ndimage import binary_erosion

    pixels, titles, tints = np.array(image), np.zeros(0), np.arange(len(rles))
    if class_names is not None:
        titles, tints = np.unique(class_names, return_inverse=True)
    for index in np.argsort(-masks.areas(rles)):
        left, top, inside = masks.decode_box(rles[index])
        within = pixels[top : top + inside.shape[0], left : left + inside.shape[1]]
        core, tint = binary_erosion(inside), colour(tints[index])
        within[core] = 0.6 * within[core] + 0.4 * np.array(tint)
        within[(inside > 0) & ~core] = tint
    drawing = ImageDraw.Draw(drawn := Image.fromarray(pixels))
    for line, title in enumerate(titles):
        style: dict[str, Any] = {"font_size": 18, "stroke_width": 2, "stroke_fill": "black"}
        drawing.text((6, 4 + 22 * line), str(title), colour(line), **style)
    return drawn
