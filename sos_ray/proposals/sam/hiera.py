"""SAM 2.1's image encoder: a forward pass of our own over timm's Hiera."""

from functools import cached_property
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sos_ray.compute import hardware
from sos_ray.compute.attention import attention

_ARCHITECTURES = {12: "tiny", 16: "small", 24: "base_plus", 48: "large"}  # by number of blocks
_FINEST = 256  # tokens along a side
_STRIP = 32  # of those: a multiple of the first two stages' windows


class HieraEncoder(nn.Module):
    img_size = 1024

    def __init__(self, blocks: int) -> None:
        super().__init__()
        backbone: Any = timm.create_model(f"sam2_hiera_{_ARCHITECTURES[blocks]}")
        del backbone.head
        self.backbone = backbone
        widths = [stage["num_chs"] for stage in backbone.feature_info]
        self.convs = nn.ModuleList(nn.Conv2d(width, 256, 1) for width in reversed(widths))
        self.conv_s0, self.conv_s1 = nn.Conv2d(256, 32, 1), nn.Conv2d(256, 64, 1)
        self.no_memory_embedding = nn.Parameter(torch.zeros(1, 1, 256))

    @cached_property
    def places(self) -> Tensor:
        """(1, 256, 256, width)."""
        coarse, window = self.backbone.pos_embed, self.backbone.pos_embed_window
        places = F.interpolate(coarse.float(), (_FINEST, _FINEST), mode="bicubic")
        places += window.tile([_FINEST // side for side in window.shape[2:]])
        return places.permute(0, 2, 3, 1).contiguous().to(coarse.dtype)

    @cached_property
    def exits(self) -> list[tuple[Tensor, Tensor]]:
        """Each stage's way to the decoder as one linear layer, where it has two in a row."""
        finest, fine, main, top = (_as_linear(conv) for conv in reversed(self.convs))
        for level, conv in (finest, self.conv_s0), (fine, self.conv_s1):
            weight, bias = _as_linear(conv)
            level[:] = weight @ level[0], weight @ level[1] + bias
        main[1] = main[1] + self.no_memory_embedding[0, 0]
        dtype = self.places.dtype
        return [(weight.to(dtype), bias.to(dtype)) for weight, bias in (finest, fine, main, top)]

    def forward(self, pixels: Tensor) -> Tensor:
        """(B, 1024, 64, 64): SAM's 256 channels, then the two finer levels that its decoder adds.

        Each token holds its 2 x 2 pixels of 64 channels, and then their 2 x 2 pixels of 32.
        """
        pixels = pixels.to(self.places.dtype, memory_format=torch.channels_last)
        x = self.backbone.patch_embed(pixels) + self.places
        # The first stages see small windows alone, so a CPU takes strips that stay in its cache.
        strips = [self._early_stages(each) for each in x.split(_FINEST if x.is_cuda else _STRIP, 1)]
        x, finest, fine = (torch.cat(each, 1) for each in zip(*strips, strict=True))
        x, main = self._stage(2, x)
        top = self._stage(3, x)[1]
        main = main.unflatten(2, (32, 2)).unflatten(1, (32, 2)) + top[:, :, None, :, None]
        fine = fine.view(-1, 64, 2, 64, 2, 64).transpose(2, 3)
        finest = finest.view(-1, 64, 2, 2, 64, 2, 2, 32).permute(0, 1, 4, 2, 5, 3, 6, 7)
        levels = [level.reshape(len(x), 64, 64, -1) for level in (main, fine, finest)]
        return torch.cat(levels, 3).permute(0, 3, 1, 2)

    def _early_stages(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, finest = self._stage(0, x)
        x, fine = self._stage(1, x)
        return x, finest, fine

    def _stage(self, number: int, x: Tensor) -> tuple[Tensor, Tensor]:
        """Its tokens, (B, rows, columns, width), and what the decoder gets of them."""
        ends = [-1, *self.backbone.stage_ends]
        for block in self.backbone.blocks[ends[number] + 1 : ends[number + 1] + 1]:
            x = _block(block, x)
        return x, hardware.linear(x, *self.exits[number])


def _as_linear(conv: Any) -> list[Tensor]:
    return [conv.weight.flatten(1).float(), conv.bias.float()]


def _pooled(x: Tensor) -> Tensor:
    """The maximum of each 2 x 2 tokens."""
    x = torch.maximum(x[:, ::2], x[:, 1::2])
    return torch.maximum(x[:, :, ::2], x[:, :, 1::2])


def _block(block: Any, x: Tensor) -> Tensor:
    normalised = block.norm1(x)
    if block.q_stride:
        x = _pooled(block.proj(normalised))
    side, heads = block.window_size[0] or x.shape[1], block.attn.num_heads
    if padding := -normalised.shape[1] % side:
        normalised = F.pad(normalised, (0, 0, 0, padding, 0, padding))
    q, k, v = block.attn.qkv(normalised).chunk(3, -1)
    batch, rows, columns = len(k), k.shape[1] // side, k.shape[2] // side
    if block.q_stride:
        q = _pooled(q)

    def by_window(tokens: Tensor) -> Tensor:
        height, width = tokens.shape[1] // rows, tokens.shape[3] // heads
        tokens = tokens.view(batch, rows, height, columns, height, heads, width)
        return tokens.permute(0, 1, 3, 5, 2, 4, 6).reshape(-1, heads, height * height, width)

    mixed = attention(by_window(q), by_window(k), by_window(v))
    mixed = mixed.view(batch, rows, columns, heads, q.shape[1] // rows, q.shape[2] // columns, -1)
    mixed = mixed.permute(0, 1, 4, 2, 5, 3, 6).reshape(q.shape)
    x = block.attn.proj(mixed[:, : x.shape[1], : x.shape[2]].contiguous()).add_(x)
    return block.mlp(block.norm2(x)).add_(x)
