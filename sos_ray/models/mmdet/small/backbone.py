"""A frozen DINOv2, and the light pyramid that is trained on top of it."""

from typing import Any

import timm
import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

STRIDES = 4, 8, 16, 32
"""Of the pyramid's levels. An input's sides are multiples of the last."""

_PATCH = 14
_WIDTH = 384
_HIDDEN = 256
_STEM = 32


def conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(outputs // 8, outputs), nn.ReLU(inplace=True))


@MODELS.register_module()
class FrozenDinov2(nn.Module):
    """ViT-S/14 with registers. One token stands for `cell` pixels a side."""

    def __init__(self, blocks: tuple[int, ...], cell: int) -> None:
        super().__init__()
        self.blocks, self.cell = blocks, cell
        with torch.device("meta"):  # random weights take time, and all are replaced
            vit = timm.create_model("vit_small_patch14_reg4_dinov2", depth=max(blocks) + 1)
        self.vit: Any = vit.to_empty(device="cpu").requires_grad_(False)

    @torch.no_grad()
    def tokens(self, image: Tensor) -> Tensor:
        """(1, 384 x blocks, rows, columns), for a standardised image."""
        vit, (rows, columns) = self.vit, (side // self.cell for side in image.shape[2:])
        image = F.interpolate(image, (rows * _PATCH, columns * _PATCH), mode="bilinear")
        places = vit.pos_embed.reshape(1, *vit.patch_embed.grid_size, -1).permute(0, 3, 1, 2)
        x = vit.patch_embed.proj(image) + F.interpolate(places, (rows, columns), mode="bilinear")
        x = torch.cat([vit.cls_token, vit.reg_token, x.flatten(2).transpose(1, 2)], 1)
        taken = []
        for number, block in enumerate(vit.blocks):
            x = block(x)
            if number in self.blocks:
                taken.append(F.layer_norm(x[:, vit.num_prefix_tokens :], (_WIDTH,)))
        return torch.cat(taken, 2).reshape(1, rows, columns, -1).permute(0, 3, 1, 2)

    def forward(self, inputs: Tensor | tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """The image and its tokens. In training, they come ready."""
        return inputs if isinstance(inputs, tuple) else (inputs, self.tokens(inputs))


@MODELS.register_module()
class TokenPyramid(nn.Module):
    """Tokens say what is where. A few convolutions on the pixels add the exact edges."""

    def __init__(self, blocks: int, channels: int) -> None:
        super().__init__()
        self.reduce = nn.Sequential(nn.Conv2d(blocks * _WIDTH, _HIDDEN, 1), nn.GELU())
        self.to_16 = nn.Conv2d(_HIDDEN, channels, 1)
        self.to_8 = nn.Conv2d(_HIDDEN, 4 * channels, 1)
        self.stem_4 = nn.Sequential(conv_block(3, _STEM, 5, 4), conv_block(_STEM, _STEM))
        self.stem_8 = conv_block(_STEM, channels, stride=2)
        self.to_4 = nn.Conv2d(_STEM, channels, 1)
        self.mix_8, self.mix_16 = conv_block(channels, channels), conv_block(channels, channels)
        self.mix_32 = nn.Sequential(conv_block(channels, channels), conv_block(channels, channels))

    def forward(self, inputs: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
        """One map for each of `STRIDES`. The tokens may be those of the image at another size."""
        image, tokens = inputs
        tokens = self.reduce(tokens)
        edges_4 = self.stem_4(image)
        edges_8 = self.stem_8(edges_4)
        size_16 = [side // 2 for side in edges_8.shape[2:]]
        level_16 = self.mix_16(F.interpolate(self.to_16(tokens), size_16, mode="bilinear"))
        level_32 = self.mix_32(F.avg_pool2d(level_16, 2))
        quarters = F.pixel_shuffle(self.to_8(tokens), 2)
        level_8 = self.mix_8(F.interpolate(quarters, edges_8.shape[2:], mode="bilinear") + edges_8)
        level_4 = F.interpolate(level_8, scale_factor=2) + self.to_4(edges_4)
        return level_4, level_8, level_16, level_32
