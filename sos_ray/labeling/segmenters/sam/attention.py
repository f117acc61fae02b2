"""SAM's encoder attention, with its decomposed relative-position bias, on fused kernels."""

from dataclasses import dataclass
from itertools import groupby, product

import torch
from segment_anything.modeling.image_encoder import Attention
from torch import Tensor
from torch.nn import functional as F

from sos_ray.labeling.segmenters.sam.grid import GRID, Lines

_BIAS_ELEMENTS = 1 << 22  # of one piece of the bias: 16 MB, which stays in the processor's cache


def attend_in_pieces(q: Tensor, k: Tensor, v: Tensor, by_row: Tensor, by_column: Tensor) -> Tensor:
    """Attention that builds the bias a piece at a time: the least arithmetic, for a CPU."""
    windows, heads, queries, _ = q.shape
    keys = k.shape[2]
    query_step = min(queries, _BIAS_ELEMENTS // keys)
    head_step = min(heads, _BIAS_ELEMENTS // (keys * query_step))
    window_step = _BIAS_ELEMENTS // (keys * query_step * head_step)
    out = q.new_empty(windows, queries, heads, q.shape[3]).transpose(1, 2)
    for n in range(0, windows, window_step):
        for e in range(0, heads, head_step):
            group = slice(n, n + window_step), slice(e, e + head_step)
            k_group, v_group = k[group].contiguous(), v[group].contiguous()
            for i in range(0, queries, query_step):
                piece = (*group, slice(i, i + query_step))
                rows, columns = by_row[piece].contiguous(), by_column[piece].contiguous()
                bias = (rows[..., :, None] + columns[..., None, :]).flatten(-2)
                out[piece] = _attend_piece(q[piece], k_group, v_group, bias)
    return out


def _attend_piece(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    if q.dtype == torch.float32:
        return F.scaled_dot_product_attention(q, k, v, bias)
    # Without AMX, the fused kernel gains nothing from bf16, and plain products are twice as fast.
    scores = bias.flatten(0, 1).baddbmm_(
        q.flatten(0, 1), k.flatten(0, 1).mT, alpha=q.shape[3] ** -0.5
    )
    return scores.softmax(-1).view(bias.shape) @ v


def attend_folded(q: Tensor, k: Tensor, v: Tensor, by_row: Tensor, by_column: Tensor) -> Tensor:
    """Attention with the bias in extra channels of q and k: no bias in memory, for a GPU.

    Each key gains its row and its column, one-hot. Flash attention takes no mask, and wants q, k
    and v equally wide, in multiples of 8.
    """
    width, side = q.shape[-1], by_row.shape[-1]
    eye = torch.eye(side, dtype=k.dtype, device=k.device)
    place = torch.cat([eye.repeat_interleave(side, 0), eye.repeat(side, 1)], 1)
    q = torch.cat([q * width**-0.5, by_row, by_column], -1)
    k = torch.cat([k, place.expand(*k.shape[:2], -1, -1)], -1)
    padded = -(-q.shape[-1] // 8) * 8
    q, k, v = (F.pad(x, (0, padded - x.shape[-1])) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, scale=1.0)[..., :width]


@dataclass(frozen=True)
class Span:
    """Neighbouring windows, along one axis, that hold computed lines at the same places."""

    computed: slice  # their lines in the tensor of computed tokens
    sources: Tensor  # for each of their lines on the grid, the computed line that stands for it
    offsets: Tensor  # (computed lines of one window, side): indices into a relative-position table


def spans(lines: Lines, side: int, device: torch.device) -> list[Span]:
    """Cut one axis of the grid into windows of `side` lines, and group those that are alike."""
    windows = [
        ([at - first for at in lines.kept if first <= at < first + side], first + side > GRID)
        for first in range(0, GRID, side)
    ]
    result, computed, first = [], 0, 0
    for (places, _), alike in groupby(windows):
        count = len(list(alike))
        offsets = torch.tensor(places)[:, None] - torch.arange(side) + side - 1
        sources = torch.tensor(lines.sources[first : first + count * side])
        part = slice(computed, computed + count * len(places))
        result.append(Span(part, sources.to(device), offsets.to(device)))
        computed, first = part.stop, first + count * side
    return result


def _windows(x: Tensor, height: int, width: int, heads: int) -> Tensor:
    """(B, H, W, C) to (windows, heads, height, width, C / heads)."""
    x = x.unflatten(3, (heads, -1)).unflatten(2, (-1, width)).unflatten(1, (-1, height))
    return x.permute(0, 1, 3, 5, 2, 4, 6).flatten(0, 2)


def attend(attn: Attention, qkv: Tensor, row_spans: list[Span], column_spans: list[Span]) -> Tensor:
    """Mix projected tokens, (B, rows, columns, 3 C), into (B, rows, columns, C).

    Stock SAM pads the grid to whole windows with zeros, whose keys and values are just the
    projection's bias. Here those are filled in, and the padding asks no queries.
    """
    batch, channels, heads = len(qkv), qkv.shape[3] // 3, attn.num_heads
    kernel = attend_folded if qkv.is_cuda else attend_in_pieces
    out = qkv.new_empty(*qkv.shape[:3], channels)
    for rows, columns in product(row_spans, column_spans):
        (height, side), width = rows.offsets.shape, len(columns.offsets)
        kv = qkv[:, rows.sources[:, None], columns.sources, channels:]
        if min(kv.shape[1:3]) < side:
            shape = batch, max(kv.shape[1], side), max(kv.shape[2], side), -1
            kv, real = attn.qkv.bias[channels:].to(kv.dtype).expand(shape).clone(), kv
            kv[:, : real.shape[1], : real.shape[2]] = real
        k, v = (_windows(x, side, side, heads).flatten(2, 3) for x in kv.chunk(2, -1))
        q = _windows(qkv[:, rows.computed, columns.computed, :channels], height, width, heads)
        if k.dtype != (dtype := attn.rel_pos_h.dtype):
            # Softmax ignores what all keys share, and without it the scores lose less to rounding.
            q, k, v = q.to(dtype), (k - k.mean(2, keepdim=True)).to(dtype), v.to(dtype)
        by_row = torch.einsum("nehwc,hkc->nehwk", q, attn.rel_pos_h[rows.offsets])
        by_column = torch.einsum("nehwc,wkc->nehwk", q, attn.rel_pos_w[columns.offsets])
        mixed = kernel(q.flatten(2, 3), k, v, by_row.flatten(2, 3), by_column.flatten(2, 3))
        mixed = mixed.reshape(batch, -1, kv.shape[2] // side, *q.shape[1:])
        mixed = mixed.permute(0, 1, 4, 2, 5, 3, 6)
        out[:, rows.computed, columns.computed].view(mixed.shape).copy_(mixed)
    return out
