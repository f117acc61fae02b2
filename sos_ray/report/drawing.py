"""Masks as outlines, for the page and for overlay pictures."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image

from sos_ray import masks
from sos_ray.formats import images, polygons

PICTURE_SIDE = 640


def colour(index: int) -> tuple[int, ...]:
    """Far from the colours of the indices before it."""
    return tuple(round(255 * v) for v in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.85, 1))


def path(rle: masks.Rle) -> str:
    """An SVG path in the image's pixels, as fine as a picture of `PICTURE_SIDE` shows."""
    step = max(1, max(rle["size"]) // (2 * PICTURE_SIDE))
    pieces = polygons.pieces(rle, max(1, max(rle["size"]) / PICTURE_SIDE) * 0.75, step)
    rings = (ring.ravel().tolist() for piece in pieces for ring in piece)
    return "".join(f"M{' '.join(map(str, ring))}Z" for ring in rings)


def picture(image: Image.Image) -> Image.Image:
    return images.fit(image, PICTURE_SIDE) if max(image.size) > PICTURE_SIDE else image


def overlay(image: Image.Image, rles: Sequence[masks.Rle]) -> Image.Image:
    """`image` with each mask tinted and outlined, the smallest on top."""
    pixels = np.array(image)
    for index in np.argsort(-masks.areas(rles)):
        inside = masks.decode(rles[index]) > 0
        core = inside.copy()
        for shift, axis in ((1, 0), (-1, 0), (1, 1), (-1, 1)):
            core &= np.roll(inside, shift, axis)
        pixels[core] = 0.6 * pixels[core] + 0.4 * np.array(colour(index))
        pixels[inside & ~core] = colour(index)
    return Image.fromarray(pixels)
