"""The forward pass of SAM's image encoder, over `segment_anything`'s modules."""

import torch
from segment_anything.modeling import ImageEncoderViT
from torch import Tensor

from sos_ray.proposals.sam import whole_grid
from sos_ray.proposals.sam.attention import attend, spans
from sos_ray.proposals.sam.grid import GRID, SIDE, WINDOW, Lines, lines

_MLP_TOKENS = 512  # at a time, so that their hidden layer stays in a CPU's cache


def encode(
    encoder: ImageEncoderViT, pixels: Tensor, filled: tuple[int, int] = (SIDE, SIDE)
) -> Tensor:
    """Turn normalised, padded images (B, 3, 1024, 1024) into embeddings (B, 256, 64, 64).

    With `filled`, the height and width of the picture within the square, most of the padding is
    approximated (see `lines`). Without it, the result is stock SAM's. The blocks run in their
    weights' type, and the residual stream and the neck stay in float32.
    """
    rows, columns = (lines(extent) for extent in filled)
    grid = encoder.patch_embed(pixels) + encoder.pos_embed
    is_whole = len(rows.kept) == len(columns.kept) == GRID
    start = grid if is_whole else grid[:, rows.kept][:, :, columns.kept]
    x = start.clone(memory_format=torch.contiguous_format)
    if x.is_cuda:
        _blocks_on_gpu(encoder, x)
    else:
        _blocks_on_cpu(encoder, x, rows, columns)
    if not is_whole:
        x = grid + (x - start)[:, rows.sources][:, :, columns.sources]
    return encoder.neck(x.permute(0, 3, 1, 2)).contiguous()


def _blocks_on_cpu(encoder: ImageEncoderViT, x: Tensor, rows: Lines, columns: Lines) -> None:
    cuts = {side: (spans(rows, side), spans(columns, side)) for side in (WINDOW, GRID)}
    dtype = encoder.blocks[0].attn.qkv.bias.dtype
    for block in encoder.blocks:
        qkv = block.attn.qkv(block.norm1(x).to(dtype))
        x += block.attn.proj(attend(block.attn, qkv, *cuts[block.window_size or GRID]))
        for tokens in x.flatten(0, 2).split(_MLP_TOKENS):
            tokens += block.mlp(block.norm2(tokens).to(dtype))


def _blocks_on_gpu(encoder: ImageEncoderViT, grid: Tensor) -> None:
    x, dtype = grid.flatten(0, 2), encoder.blocks[0].attn.qkv.bias.dtype
    normalised = x.new_zeros(len(x) + 1, x.shape[1], dtype=dtype)
    for block in encoder.blocks:
        normalised[:-1] = block.norm1(x)
        x += block.attn.proj(whole_grid.attend(block.attn, normalised, block.window_size or GRID))
        x += block.mlp(block.norm2(x).to(dtype))


def to_half(encoder: ImageEncoderViT, dtype: torch.dtype) -> None:
    """Halve the blocks' attention and MLP, where nearly all of the arithmetic is."""
    for block in encoder.blocks:
        block.attn.to(dtype)
        block.mlp.to(dtype)
