"""The forward pass of SAM's image encoder, over `segment_anything`'s modules."""

import torch
from segment_anything.modeling import ImageEncoderViT
from torch import Tensor

from sos_ray.proposals.sam.attention import attend, spans
from sos_ray.proposals.sam.grid import GRID, SIDE, WINDOW, lines

_MLP_TOKENS = 512  # at a time on a CPU, so that their hidden layer stays in its cache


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
    is_whole = len(rows.kept) == len(columns.kept) == GRID
    start = grid if is_whole else grid[:, rows.kept][:, :, columns.kept]
    x = start.clone(memory_format=torch.contiguous_format)
    dtype = encoder.blocks[0].attn.qkv.bias.dtype
    for block in encoder.blocks:
        qkv = block.attn.qkv(block.norm1(x).to(dtype))
        x += block.attn.proj(attend(block.attn, qkv, *cuts[block.window_size or GRID]))
        for tokens in [x] if x.is_cuda else x.flatten(0, 2).split(_MLP_TOKENS):
            tokens += block.mlp(block.norm2(tokens).to(dtype))
    if not is_whole:
        x = grid + (x - start)[:, rows.sources][:, :, columns.sources]
    return encoder.neck(x.permute(0, 3, 1, 2)).contiguous()


def to_half(encoder: ImageEncoderViT, dtype: torch.dtype) -> None:
    """Halve the blocks' attention and MLP, where nearly all of the arithmetic is."""
    for block in encoder.blocks:
        block.attn.to(dtype)
        block.mlp.to(dtype)
