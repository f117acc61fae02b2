"""The last layer of a self-supervised ViT from timm."""

from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from sos_ray.formats import images
from sos_ray.formats.tensors import normalised


def last_input(model: Any, image: Image.Image, long_side: int) -> tuple[Tensor, int]:
    """The tokens (1, n, width) that enter the last block, and how many rows of patches they have.

    The image is scaled to `long_side`, and stretched to the nearest whole patches.
    """
    patch = model.patch_embed.patch_size[0]
    columns, rows = (max(1, round(side / patch)) for side in images.fitted(image.size, long_side))
    pixels = normalised(image, (columns * patch, rows * patch), model.cls_token.device)
    x = model._pos_embed(model.patch_embed(pixels))
    for block in model.blocks[:-1]:
        x = block(x)
    return x, rows


def class_attention(model: Any, x: Tensor) -> Tensor:
    """(heads, patches): the class token's row of the last attention, and no other."""
    last = model.blocks[-1]
    attn, x = last.attn, last.norm1(x[0])
    (to_q, to_k, _), (q_bias, k_bias, _) = attn.qkv.weight.chunk(3), attn.qkv.bias.chunk(3)
    q = F.linear(x[0], to_q, q_bias).unflatten(-1, (attn.num_heads, -1))
    k = F.linear(x, to_k, k_bias).unflatten(-1, (attn.num_heads, -1))
    scores = torch.einsum("ed,ned->en", q * attn.scale, k)
    return scores.float().softmax(-1)[:, model.num_prefix_tokens :]
