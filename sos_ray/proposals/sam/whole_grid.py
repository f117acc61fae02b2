"""SAM's encoder attention for a GPU, where moving tokens costs as much as multiplying them.

The tokens are put in order once, by their place within a window. In that order every later step
reads them where they lie, and one product folds the position bias into the queries.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from segment_anything.modeling.image_encoder import Attention
from torch import Tensor
from torch.nn import functional as F

from sos_ray.compute import hardware
from sos_ray.proposals.sam.attention import one_hot_places
from sos_ray.proposals.sam.grid import GRID


class _Order(NamedTuple):
    there: Tensor  # (places, windows): the token at each, or one past the last for padding
    back: Tensor  # (tokens,): where in `there`, flattened, each token is


@lru_cache(8)
def _order(batch: int, side: int, device: torch.device) -> _Order:
    count, padding = batch * GRID * GRID, (0, -GRID % side)
    grid = np.arange(count).reshape(batch, GRID, GRID)
    grid = np.pad(grid, ((0, 0), padding, padding), constant_values=count)
    across = grid.shape[1] // side
    there = grid.reshape(batch, across, side, across, side).transpose(2, 4, 0, 1, 3)
    there = np.ascontiguousarray(there.reshape(side * side, -1))
    back = there.ravel().argsort()[:count]
    return _Order(hardware.upload(there, device), hardware.upload(back, device))


@lru_cache(8)
def _folding(width: int, side: int, device: torch.device) -> Tensor:
    """(places, folded width): for each query's channels, rows of the table that `attend` builds."""
    rows, columns = np.divmod(np.arange(side * side)[:, None], side)
    offsets = side - 1 - np.arange(side)
    parts = np.tile(np.arange(width), (side * side, 1)), width + rows + offsets
    indices = np.hstack([*parts, width + 2 * side - 1 + columns + offsets])
    # The kernels want a multiple of 8. The keys have zeros there, so any row will do.
    return hardware.upload(np.pad(indices, ((0, 0), (0, -indices.shape[1] % 8))), device)


def attend(attn: Attention, tokens: Tensor, side: int) -> Tensor:
    """Mix normalised tokens, (B x 4096 + 1, C), whose last is zero, into (B x 4096, C)."""
    heads, (_, width), device = attn.num_heads, attn.rel_pos_h.shape, tokens.device
    order, folding = _order(len(tokens) // GRID**2, side, device), _folding(width, side, device)
    places, folded = folding.shape
    x = F.embedding(order.there, tokens)
    (to_q, to_k, to_v), (q_bias, _, v_bias) = attn.qkv.weight.chunk(3), attn.qkv.bias.chunk(3)
    biases = torch.cat([attn.rel_pos_h, attn.rel_pos_w]) * width**0.5
    table = torch.cat([torch.eye(width, dtype=x.dtype, device=device), biases])
    q = F.linear(x, to_q, q_bias).view(places, -1, width) @ F.embedding(folding, table).mT
    # Softmax ignores what all keys share, so they need no bias.
    to_k = F.pad(to_k.view(heads, width, -1), (0, 0, 0, folded - width)).flatten(0, 1)
    k = F.linear(x, to_k).view(places, -1, heads, folded)
    k[..., width:] = one_hot_places(side, folded - width - 2 * side, x.dtype, device)[:, None, None]
    v = F.linear(x, to_v, v_bias).view(places, -1, heads, width)
    q, k, v = (each.permute(1, 2, 0, 3) for each in (q.view_as(k), k, v))
    mixed = F.scaled_dot_product_attention(q, k, v, scale=width**-0.5)
    return F.embedding(order.back, mixed.permute(2, 0, 1, 3).reshape(-1, heads * width))
