"""Masks as polygons. Vertices are pixel corners, so a polygon can cover exactly its mask."""

from collections import defaultdict

import cv2
import numpy as np
from scipy.spatial import KDTree

from sos_ray import masks

Ring = np.ndarray
"""(n, 2) x and y."""

_STRAY = 0.05  # of the thickness
_STAIRCASE = 1.0  # pixels: with less, a slanted edge keeps a vertex at each pixel
_THINNEST = 2.0  # pixels: a thinner mask would lose much of its area


def pieces(rle: masks.Rle, tolerance: float | None = 0, step: int = 1) -> list[list[Ring]]:
    """For each connected piece, largest first: its outline, and then its holes.

    With `tolerance`, an outline may stray that many pixels, and has far fewer vertices. With
    None, that depends on how thick the mask is. With `step`, only one row and column in `step` is
    looked at.
    """
    left, top, pixels = masks.decode_box(rle)
    pixels = pixels[::step, ::step]
    if not pixels.any():
        return []
    # OpenCV traces pixel centres. At twice the size, these round to the corners.
    doubled = np.ascontiguousarray(pixels.repeat(2, 0).repeat(2, 1))
    contours, links = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    if tolerance is None:
        length = sum(cv2.arcLength(contour, True) for contour in contours) / 2
        tolerance = step * _tolerance(np.count_nonzero(pixels) / max(length, 1))
    groups: dict[int, list[Ring]] = defaultdict(list)
    for index in np.argsort(links[0, :, 3] >= 0, kind="stable"):
        ring = (contours[index][:, 0] + 1) // 2 * step + np.array([left, top], np.int32)
        ring = ring[(ring != np.roll(ring, 1, 0)).any(1)]
        if tolerance and len(simple := cv2.approxPolyDP(ring, tolerance, True)[:, 0]) >= 3:
            ring = simple
        outer = links[0, index, 3]
        groups[index if outer < 0 else outer].append(ring)
    return sorted(groups.values(), key=lambda rings: -cv2.contourArea(rings[0]))


def _tolerance(thickness: float) -> float:
    """For a mask whose area is `thickness` times its outline. Its IoU stays at about 0.97."""
    if thickness < _THINNEST:
        return 0
    return max(_STAIRCASE, _STRAY * thickness)


def joined(rings: list[Ring]) -> Ring:
    """One ring that visits the others from the first, along cuts of no width."""
    main, *others = rings
    if not others:
        return main
    tree, detours = KDTree(main), defaultdict[int, list[Ring]](list)
    for ring in others:
        distances, nearest = tree.query(ring)
        start = int(distances.argmin())
        detours[int(nearest[start])] += [ring[start:], ring[: start + 1], main[[nearest[start]]]]
    parts, done = [], 0
    for at in sorted(detours):
        parts += [main[done : at + 1], *detours[at]]
        done = at + 1
    return np.concatenate([*parts, main[done:]])
