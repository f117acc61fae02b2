"""SAM's encoder attention for a CPU, with its decomposed relative-position bias."""

from dataclasses import dataclass
from functools import cache
from itertools import groupby, product

import numpy as np
import torch
from segment_anything.modeling.image_encoder import Attention
from torch import Tensor
from torch.nn import functional as F

from sos_ray.compute.attention import Piece, attention, in_pieces
from sos_ray.proposals.sam.grid import GRID, Lines


def attend_in_pieces(q: Tensor, k: Tensor, v: Tensor, by_row: Tensor, by_column: Tensor) -> Tensor:
    """Attention that builds the bias a piece at a time: less arithmetic than folding it."""

    def bias(piece: Piece) -> Tensor:
        rows, columns = by_row[piece].contiguous(), by_column[piece].contiguous()
        return (rows[..., :, None] + columns[..., None, :]).flatten(-2)

    return in_pieces(q, k, v, q.shape[3] ** -0.5, bias)


def attend_folded(q: Tensor, k: Tensor, v: Tensor, by_row: Tensor, by_column: Tensor) -> Tensor:
    """Attention with the bias in extra channels of q and k, so that none is held in memory.

    Each key gains its row and its column, one-hot.
    """
    windows, heads, _, width = q.shape
    side = by_row.shape[-1]
    places = one_hot_places(side, zeros := -(width + 2 * side) % 8, k.dtype, k.device)
    k = torch.cat([k, places.expand(windows, heads, -1, -1)], -1)
    q = torch.cat([q * width**-0.5, by_row, by_column], -1)
    return attention(F.pad(q, (0, zeros)), k, v, scale=1)


@cache
def one_hot_places(side: int, zeros: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """(side x side, 2 x side + zeros): each place's row and column."""
    eye = torch.eye(side, dtype=dtype, device=device)
    return F.pad(torch.cat([eye.repeat_interleave(side, 0), eye.repeat(side, 1)], 1), (0, zeros))


@dataclass(frozen=True)
class Span:
    """Neighbouring windows, along one axis, that hold computed lines at the same places."""

    side: int  # of a window
    windows: int
    computed: slice  # their lines in the tensor of computed tokens
    sources: Tensor | None  # the computed line that stands for each of theirs, unless it is itself
    offsets: Tensor  # (computed lines of one window, side): indices into a relative-position table


@cache
def spans(lines: Lines, side: int) -> list[Span]:
    """Cut one axis of the grid into windows of `side` lines, and group those that are alike."""
    windows = [
        ([at - first for at in lines.kept if first <= at < first + side], first + side > GRID)
        for first in range(0, GRID, side)
    ]
    result, computed, first = [], 0, 0
    for (places, _), alike in groupby(windows):
        count = len(list(alike))
        offsets = torch.from_numpy(np.array(places)[:, None] - np.arange(side) + side - 1)
        sources = np.array(lines.sources[first : first + count * side])
        gathered = torch.from_numpy(sources) if len(set(sources)) < len(sources) else None
        part = slice(computed, computed + count * len(places))
        result.append(Span(side, count, part, gathered, offsets))
        computed, first = part.stop, first + count * side
    return result


def attend(attn: Attention, qkv: Tensor, row_spans: list[Span], column_spans: list[Span]) -> Tensor:
    """Mix projected tokens, (B, rows, columns, 3 C), into (B, rows, columns, C)."""
    *grid, channels = qkv.shape
    out = qkv.new_empty(*grid, channels // 3)
    for rows, columns in product(row_spans, column_spans):
        out[:, rows.computed, columns.computed] = _attend_span(attn, qkv, rows, columns)
    return out


def _attend_span(attn: Attention, qkv: Tensor, rows: Span, columns: Span) -> Tensor:
    """Stock SAM pads the grid to whole windows with zeros, which project to the layer's bias."""
    side, heads, dtype = rows.side, attn.num_heads, attn.rel_pos_h.dtype
    height, width, batch = len(rows.offsets), len(columns.offsets), len(qkv)

    def by_window(x: Tensor, bias: Tensor, down: int, across: int) -> Tensor:
        """(parts, windows, heads, down, across, C / heads), of one or more parts of q, k and v."""
        _, real_rows, real_columns, channels = x.shape
        shape = batch, rows.windows * down, columns.windows * across, channels
        if (real_rows, real_columns) != shape[1:3]:
            x, real = bias.to(x.dtype).expand(shape).contiguous(), x
            x[:, :real_rows, :real_columns] = real
        x = x.view(batch, rows.windows, down, columns.windows, across, -1, heads, head_width)
        return x.permute(5, 0, 1, 3, 6, 2, 4, 7).flatten(1, 3)

    bias, head_width = attn.qkv.bias, attn.rel_pos_h.shape[1]
    of_q, of_kv = slice(heads * head_width), slice(heads * head_width, None)
    kv = qkv[:, rows.computed if rows.sources is None else rows.sources, :, of_kv]
    kv = kv[:, :, columns.computed if columns.sources is None else columns.sources]
    k, v = by_window(kv, bias[of_kv], side, side).flatten(3, 4)
    q = by_window(qkv[:, rows.computed, columns.computed, of_q], bias[of_q], height, width)[0]
    if k.dtype != dtype:
        # Softmax ignores what all keys share, and without it the scores lose less to rounding.
        q, k, v = q.to(dtype), (k - k.mean(2, keepdim=True)).to(dtype), v.to(dtype)
    by_row = torch.einsum("nehwc,hkc->nehwk", q, attn.rel_pos_h[rows.offsets])
    by_column = torch.einsum("nehwc,wkc->nehwk", q, attn.rel_pos_w[columns.offsets])
    is_foldable = side < GRID and dtype != torch.float32
    kernel = attend_folded if is_foldable else attend_in_pieces
    mixed = kernel(q.flatten(2, 3), k, v, by_row.flatten(2, 3), by_column.flatten(2, 3))
    mixed = mixed.view(batch, rows.windows, columns.windows, heads, height, width, head_width)
    return mixed.permute(0, 1, 4, 2, 5, 3, 6).reshape(batch, rows.windows * height, -1, of_q.stop)
