"""The forward pass of SAM's image encoder, over `segment_anything`'s modules."""

import torch
from segment_anything.modeling import ImageEncoderViT
from torch import Tensor

from sos_ray.labeling.segmenters.sam.attention import attend, spans
from sos_ray.labeling.segmenters.sam.grid import GRID, SIDE, WINDOW, lines


def encode(
    encoder: ImageEncoderViT, pixels: Tensor, filled: tuple[int, int] = (SIDE, SIDE)
) -> Tensor:
    """Turn normalised, padded images (B, 3, 1024, 1024) into embeddings (B, 256, 64, 64).

    With `filled`, the height and width of the picture within the square, most of the padding is
    approximated (see `lines`). Without it, the result is stock SAM's. The blocks run in their
    weights' type, and the residual stream and the neck stay in float32.
    """
    rows, columns = (lines(extent) for extent in filled)
    cuts = {
        side: (spans(rows, side, pixels.device), spans(columns, side, pixels.device))
        for side in (WINDOW, GRID)
    }
    grid = encoder.patch_embed(pixels) + encoder.pos_embed
    start = grid[:, rows.kept][:, :, columns.kept].contiguous()
    x = start.clone()
    for block in encoder.blocks:
        dtype = block.attn.qkv.bias.dtype
        qkv = block.attn.qkv(block.norm1(x).to(dtype))
        x += block.attn.proj(attend(block.attn, qkv, *cuts[block.window_size or GRID]))
        x += block.mlp(block.norm2(x).to(dtype))
    x = grid + (x - start)[:, rows.sources][:, :, columns.sources]
    return encoder.neck(x.permute(0, 3, 1, 2)).contiguous()


def to_bfloat16(encoder: ImageEncoderViT) -> None:
    """Halve the blocks' attention and MLP, where nearly all of the arithmetic is."""
    for block in encoder.blocks:
        block.attn.to(torch.bfloat16)
        block.mlp.to(torch.bfloat16)
