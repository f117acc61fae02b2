"""From a model's coarse logits to run-length masks at the image's size.

Enlarging is bilinear. The image is cut into small blocks, and just those that a mask's outline
may cross are computed, for all masks at once. So a mask costs its outline and not its area, and
only the outline leaves the device.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from sos_ray import masks
from sos_ray.compute import hardware

_BLOCK = 16  # fine lines


@dataclass(frozen=True)
class Axis:
    """How the fine lines of one axis are mixed from the coarse ones, block by block."""

    length: int  # of the image
    coarse_length: int  # no coarse line past this is read
    first: int  # the fine line at which the blocks begin
    taps: Tensor  # (blocks, taps): the coarse lines that each block reads
    weights: Tensor  # (blocks, 1 + _BLOCK, taps): for the line before the block, and for its own
    reach: Tensor  # (blocks, coarse_length): 1 where a coarse line has weight in the block
    solid: Tensor  # (blocks,): the sum of `reach`, or infinity where the block holds an end

    @staticmethod
    def of(
        lines: np.ndarray, weights: np.ndarray, length: int, first: int, device: torch.device
    ) -> "Axis":
        """From `first` on, each fine line is the sum of its coarse `lines` times its `weights`."""
        blocks = len(lines) // _BLOCK + 1  # the line after the last has no weight, and ends runs
        fine = _BLOCK * np.arange(blocks)[:, None] + np.arange(-1, _BLOCK)
        real = fine == (fine := fine.clip(0, len(lines) - 1))
        lines, weights = lines[fine], weights[fine] * real[..., None]
        coarse_length, starts = int(lines.max()) + 1, lines.min((1, 2))
        width = int((lines.max((1, 2)) - starts).max()) + 1
        starts = starts.clip(max=coarse_length - width)
        places = np.arange(fine.size).reshape(blocks, -1, 1) * width + lines - starts[:, None, None]
        mixing = np.bincount(places.ravel(), weights.ravel(), fine.size * width)
        mixing = mixing.reshape(blocks, -1, width).astype(np.float32)
        taps = starts[:, None] + np.arange(width)
        reach = np.zeros((blocks, coarse_length), np.float32)
        np.put_along_axis(reach, taps, mixing.any(1), 1)
        solid = np.where(real.all(1), reach.sum(1), np.inf)
        tensors = (hardware.upload(each, device) for each in (taps, mixing, reach, solid))
        return Axis(length, coarse_length, first, *tensors)


def _bilinear(fine: np.ndarray, old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """(fine, 2) each: which of `old` lines these of `new` lie between, and their weights."""
    before, share = np.divmod(((fine + 0.5) * old / new - 0.5).clip(0, old - 1), 1)
    neighbours = np.column_stack([before, before + (share > 0)]).astype(int)
    return neighbours, np.column_stack([1 - share, share])


@lru_cache(64)
def resizing(*steps: tuple[int, int], device: torch.device) -> Axis:
    """Each step keeps the first `step[0]` lines, and resizes them to `step[1]`."""
    length = steps[-1][1]
    lines, weights = np.arange(length)[:, None], np.ones((length, 1))
    for old, new in reversed(steps):
        lines, shares = _bilinear(lines.ravel(), old, new)
        lines, weights = lines.reshape(length, -1), shares * weights.reshape(-1, 1)
    return Axis.of(lines, weights.reshape(length, -1), length, 0, device)


@dataclass(frozen=True)
class Outlines:
    """Enlarged masks, on the host and not yet encoded."""

    height: int
    width: int
    edges: list[np.ndarray]  # of each mask, in no order: see `masks.from_edges`

    def rles(self) -> list[masks.Rle]:
        return [masks.from_edges(each, self.height, self.width) for each in self.edges]


def enlarge(logits: Tensor, rows: Axis, columns: Axis) -> Outlines:
    """Where each of `logits`, (masks, h, w), is positive once it is resized."""
    logits = logits[:, : rows.coarse_length, : columns.coarse_length]
    (row_blocks, row_taps), (column_blocks, column_taps) = rows.taps.shape, columns.taps.shape
    budget = hardware.elements_at_once(logits.device)
    per_mask = max(row_blocks, rows.coarse_length) * max(column_blocks, columns.coarse_length)
    per_block = max(1 + _BLOCK, row_taps) * max(_BLOCK, column_taps)
    edges: list[np.ndarray] = []
    for some in logits.split(max(1, budget // per_mask)):
        positive = rows.reach @ (some > 0).float() @ columns.reach.T
        crossed = (positive > 0) & (positive < rows.solid[:, None] * columns.reach.sum(1))
        pieces = crossed.nonzero().split(max(1, budget // per_block))
        owners, offsets = (
            torch.cat([_edges(some, p, rows, columns) for p in pieces], 1).cpu().numpy()
        )
        starts = owners.searchsorted(np.arange(len(some) + 1))
        edges += np.split(offsets, starts)[1:-1]
    return Outlines(rows.length, columns.length, edges)


def _edges(logits: Tensor, blocks: Tensor, rows: Axis, columns: Axis) -> Tensor:
    """(2, edges): each one's mask and offset. `blocks`, (n, 3), are a mask, a row and a column."""
    mask, row, column = blocks.unbind(1)
    patches = logits[mask[:, None, None], rows.taps[row][:, :, None], columns.taps[column][:, None]]
    inside = rows.weights[row] @ patches.float() @ columns.weights[column, 1:].mT > 0
    block, y, x = (inside[:, 1:] != inside[:, :-1]).nonzero().unbind(1)
    corners = (column * rows.length + row) * _BLOCK + (columns.first * rows.length + rows.first)
    return torch.stack([mask[block], corners[block] + x * rows.length + y])


def enlarge_patch(
    inside: np.ndarray, corner: tuple[int, int], shape: tuple[int, ...], size: tuple[int, int]
) -> masks.Rle:
    """The mask, at the image's `size`, of a patch at `corner`, top and left, in a coarse grid."""
    axes = []
    for start, length, old, new in zip(corner, inside.shape, shape, size[::-1], strict=True):
        first = max(0, (start - 1) * new // old)
        fine = np.arange(first, min(new, (start + length + 1) * new // old + 1))
        lines, weights = _bilinear(fine, old, new)
        within_padded = (lines - start + 1).clip(0, length + 1)
        axes.append(Axis.of(within_padded, weights, new, first, torch.device("cpu")))
    logits = torch.from_numpy(np.pad(inside, 1)).float() - 0.5
    return enlarge(logits[None], *axes).rles()[0]
