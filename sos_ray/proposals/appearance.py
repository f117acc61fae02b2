"""A mask's appearance vector: DINOv2's patch features, averaged over the mask."""

from dataclasses import replace

import numpy as np

from sos_ray import masks
from sos_ray.table import MaskTable


def with_appearance(features: np.ndarray, found: MaskTable) -> MaskTable:
    """`features` are `Patches.features`, on the host.

    It goes by the stored mask alone, so a vector that is added later is the very same.
    """
    if not len(found):
        return found
    rows, columns, width = features.shape
    weights = np.zeros((len(found), rows * columns), np.float32)
    for index, rle in enumerate(found.rles):
        # By the square, so that a patch on the outline counts for little.
        weights[index] = (share := cover(rle, rows, columns).ravel() ** 2) / (share.max() or 1)
    vectors = weights @ features.reshape(-1, width)
    peaks = np.abs(vectors).max(1, keepdims=True).clip(1e-12)
    return replace(found, appearance=np.rint(127 * vectors / peaks).astype(np.int8))


def cover(rle: masks.Rle, rows: int, columns: int) -> np.ndarray:
    """(rows, columns): the share of each cell of a grid over the image that the mask covers.

    It is summed from the run lengths, so a large image costs little more than a small one.
    """
    (height, width), edges = rle["size"], masks.to_edges(rle)
    if not len(edges):
        return np.zeros((rows, columns))
    first, stop = edges[0] // height, -(-edges[-1] // height)
    # Down each column of pixels in turn, a cell is `height / rows` pixels long.
    cell, rest = np.divmod((edges - first * height) * rows, height)
    signs, length = 1 - 2 * (np.arange(len(edges)) % 2), (stop - first) * rows + 2
    steps = np.bincount(cell, signs * (height - rest), length)
    steps += np.bincount(cell + 1, signs * rest, length)
    by_pixel_column = steps.cumsum()[:-2].reshape(-1, rows) / height
    borders = np.arange(first, stop + 1)[:, None] * columns / width - np.arange(columns)
    return by_pixel_column.T @ np.diff(borders.clip(0, 1), axis=0)
