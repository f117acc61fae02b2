"""From a segmenter's coarse logits to a run-length mask at the image's size."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sos_ray import masks

_STRIP_PIXELS = 1 << 22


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


def enlarge(logits: Tensor, to_rows: Tensor, to_columns: Tensor) -> masks.Rle:
    """The mask `to_rows @ logits @ to_columns.T > 0`, for logits of shape (h, w).

    Only the mask's own box is computed, a strip at a time, and only its edges leave the device.
    """
    height, width = len(to_rows), len(to_columns)
    positive = logits > 0
    top, bottom = _reach(to_rows, positive.any(1))
    left, right = _reach(to_columns, positive.any(0))
    tall = (to_rows[top:bottom] @ logits).T
    step = max(1, _STRIP_PIXELS // max(1, bottom - top))
    edges = [np.zeros(0, np.int64)]
    for first in range(left, right, step):
        inside = F.pad(to_columns[first : min(right, first + step)] @ tall > 0, (1, 1))
        x, y = (inside[:, 1:] != inside[:, :-1]).nonzero().T
        edges.append(((x + first) * height + y + top).cpu().numpy())
    return masks.from_edges(np.concatenate(edges), height, width)
