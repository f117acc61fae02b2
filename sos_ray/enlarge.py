"""From a model's coarse logits to a run-length mask at the image's size."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sos_ray import masks

_STRIP_PIXELS = 1 << 22
_BAND = 256


def resampling(*steps: tuple[int, int], device: torch.device) -> Tensor:
    """Bilinear resizing along one axis as a matrix, (final length, first length).

    Each step keeps the first `step[0]` values, and resizes them to `step[1]`.
    """
    matrix = torch.eye(steps[0][0], device=device)[None]
    for keep, length in steps:
        matrix = F.interpolate(matrix[..., :keep], length, mode="linear")
    return matrix[0].T


def _reach(matrix: Tensor, positive: Tensor) -> tuple[int, int]:
    """The range of fine lines that draw on a coarse line with a positive value."""
    touched = (matrix @ positive.to(matrix.dtype)).nonzero()[:, 0]
    return (int(touched[0]), int(touched[-1]) + 1) if len(touched) else (0, 0)


def _product(matrix: Tensor, values: Tensor) -> Tensor:
    """`matrix @ values`. Resampling is banded, so a wide matrix goes by pieces, less its zeros."""
    if matrix.shape[1] <= _BAND or not len(matrix):
        return matrix @ values
    pieces = []
    for rows in matrix.split(_BAND):
        used = rows.amax(0).nonzero()[:, 0]
        band = slice(int(used[0]), int(used[-1]) + 1)
        pieces.append(rows[:, band] @ values[band])
    return torch.cat(pieces)


def enlarge(
    logits: Tensor,
    to_rows: Tensor,
    to_columns: Tensor,
    window: tuple[int, int, int, int] | None = None,
) -> masks.Rle:
    """The mask `to_rows @ logits @ to_columns.T > 0`, for logits of shape (h, w).

    Only the mask's own box is computed, a strip at a time, and only its edges leave the device.
    Where the matrices cover a part of the image, `window` is its top and left, and the image's
    height and width.
    """
    above, before, height, width = window or (0, 0, len(to_rows), len(to_columns))
    positive = logits > 0
    top, bottom = _reach(to_rows, positive.any(1))
    left, right = _reach(to_columns, positive.any(0))
    tall = _product(to_rows[top:bottom], logits).T
    step = max(1, _STRIP_PIXELS // max(1, bottom - top))
    edges = [np.zeros(0, np.int64)]
    for first in range(left, right, step):
        inside = F.pad(_product(to_columns[first : min(right, first + step)], tall) > 0, (1, 1))
        x, y = (inside[:, 1:] != inside[:, :-1]).nonzero().T
        edges.append(((x + first + before) * height + y + top + above).cpu().numpy())
    return masks.from_edges(np.concatenate(edges), height, width)


def enlarge_patch(
    inside: np.ndarray, corner: tuple[int, int], shape: tuple[int, ...], size: tuple[int, int]
) -> masks.Rle:
    """The mask, at the image's `size`, of a patch at `corner`, top and left, in a coarse grid."""
    starts, matrices = [], []
    for start, length, old, new in zip(corner, inside.shape, shape, size[::-1], strict=True):
        first = max(0, (start - 1) * new // old)
        fine = torch.arange(first, min(new, (start + length + 1) * new // old + 1))
        places = ((fine + 0.5) * old / new - 0.5).clamp(0, old - 1)
        coarse = torch.arange(start - 1, start + length + 1)
        matrices.append((1 - (places[:, None] - coarse).abs()).clamp_min(0))
        starts.append(first)
    logits = torch.from_numpy(np.pad(inside, 1)).float() - 0.5
    return enlarge(logits, matrices[0], matrices[1], (starts[0], starts[1], size[1], size[0]))
