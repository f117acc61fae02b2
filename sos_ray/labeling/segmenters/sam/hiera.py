"""SAM 2.1's image encoder, on timm's Hiera."""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

_ARCHITECTURES = {12: "tiny", 16: "small", 24: "base_plus", 48: "large"}  # by number of blocks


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

    def forward(self, pixels: Tensor) -> Tensor:
        """(B, 1024, 64, 64): SAM's 256 channels, then the two finer levels that its decoder adds.

        Each token holds its 2 x 2 pixels of 64 channels, and then their 2 x 2 pixels of 32.
        """
        backbone, levels = self.backbone, []
        x = backbone._pos_embed(backbone.patch_embed(pixels))
        for index, block in enumerate(backbone.blocks):
            x = block(x)
            if index in backbone.stage_ends:
                levels.append(x.permute(0, 3, 1, 2))
        top, main, fine, finest = (c(x) for c, x in zip(self.convs, levels[::-1], strict=True))
        main = (
            main + F.interpolate(top, scale_factor=2) + self.no_memory_embedding[0, ..., None, None]
        )
        fine = self.conv_s1(fine).reshape(-1, 64, 64, 2, 64, 2).permute(0, 3, 5, 1, 2, 4)
        finest = self.conv_s0(finest).reshape(-1, 32, 64, 2, 2, 64, 2, 2)
        finest = finest.permute(0, 3, 6, 4, 7, 1, 2, 5)
        return torch.cat([main, fine.flatten(1, 3), finest.flatten(1, 5)], 1)
