"""Attention on whichever kernel is fastest for the device and the type."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

_SCORES_AT_ONCE = 1 << 22  # so that they stay in the processor's cache

Piece = tuple[slice, slice, slice]
"""Some of the windows, of their heads and of their queries."""


def attention(
    q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None = None, scale: float | None = None
) -> Tensor:
    """All are (windows, heads, tokens, width). `visible`, (windows, 1, 1, keys), masks the keys."""
    if q.is_cpu and visible is None and q.dtype != torch.float32:
        return in_pieces(q, k, v, scale or q.shape[3] ** -0.5)
    return F.scaled_dot_product_attention(q, k, v, visible, scale=scale)


def in_pieces(
    q: Tensor, k: Tensor, v: Tensor, scale: float, bias: Callable[[Piece], Tensor] | None = None
) -> Tensor:
    """Attention for a CPU. `bias` builds what is added to one piece of the scores."""
    windows, heads, queries, _ = q.shape
    keys = k.shape[2]
    query_step = min(queries, _SCORES_AT_ONCE // keys)
    head_step = min(heads, _SCORES_AT_ONCE // (keys * query_step))
    window_step = _SCORES_AT_ONCE // (keys * query_step * head_step)
    out = q.new_empty(windows, queries, heads, v.shape[3]).transpose(1, 2)
    for n in range(0, windows, window_step):
        for e in range(0, heads, head_step):
            group = slice(n, n + window_step), slice(e, e + head_step)
            k_group, v_group = k[group].contiguous(), v[group].contiguous()
            for i in range(0, queries, query_step):
                piece = (*group, slice(i, i + query_step))
                out[piece] = _attend(
                    q[piece], k_group, v_group, scale, bias(piece) if bias else None
                )
    return out


def _attend(q: Tensor, k: Tensor, v: Tensor, scale: float, bias: Tensor | None) -> Tensor:
    if q.dtype == torch.float32:
        return F.scaled_dot_product_attention(q, k, v, bias, scale=scale)
    # Without AMX, the fused kernel gains nothing from bf16, and plain products are twice as fast.
    if bias is None:
        return ((q if scale == 1 else q * scale) @ k.mT).softmax(-1) @ v
    bias.flatten(0, 1).baddbmm_(q.flatten(0, 1), k.flatten(0, 1).mT, alpha=scale)
    return bias.softmax(-1) @ v
