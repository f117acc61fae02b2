"""The last layer of a self-supervised ViT from timm, for a batch of pictures of any shapes."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from sos_ray.compute import hardware
from sos_ray.compute.attention import attention
from sos_ray.compute.tensors import standardised
from sos_ray.formats import images
from sos_ray.proposals.records import Prepared


class Vit:
    """Its attention and its MLPs run in `dtype`, and the rest in float32."""

    def __init__(
        self, model: Any, long_side: int, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> None:
        hardware.for_inference(model, device)
        for block in model.blocks:
            block.attn.to(dtype)
            block.mlp.to(dtype)
        self.model, self.long_side, self.device, self.dtype = model, long_side, device, dtype
        self.patch: int = model.patch_embed.patch_size[0]
        self._start = lru_cache(32)(self._start_of)

    def pixels(self, image: Prepared, long_side: int | None = None) -> np.ndarray:
        """The picture at `long_side`, stretched to the nearest whole patches."""
        sides = images.fitted(image.small.size, long_side or self.long_side)
        width, height = (self.patch * max(1, round(side / self.patch)) for side in sides)
        return image.pixels((width, height))

    def _start_of(self, rows: int, columns: int) -> tuple[Tensor, Tensor]:
        """The class and register tokens, and what is added to the patches for their places."""
        model = self.model
        placed = 0 if model.no_embed_class else model.num_prefix_tokens
        grid = model.patch_embed.grid_size
        places = resample_abs_pos_embed(model.pos_embed, [rows, columns], grid, placed)[0]
        prefix = torch.cat([t[0] for t in (model.cls_token, model.reg_token) if t is not None])
        return prefix + places[:placed] if placed else prefix, places[placed:]

    @torch.inference_mode()
    def look(
        self, batch: list[Prepared], long_side: int | None = None
    ) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For each image, three things from the last layer.

        They are the class token's attention, (heads, rows, columns), the patches' features, (rows,
        columns, width), and the class token, (width,). The last two are of unit length.
        """
        model, pictures = self.model, [self.pixels(image, long_side) for image in batch]
        grids = [(each.shape[0] // self.patch, each.shape[1] // self.patch) for each in pictures]
        x = pad_sequence([*map(self._tokens, pictures, grids)], batch_first=True)
        first = model.num_prefix_tokens
        ends, visible = first + np.prod(grids, 1), None
        if ends.min() < ends.max():
            visible = np.arange(ends.max()) < ends[:, None, None, None]
            visible = hardware.upload(visible, self.device)
        for block in model.blocks:
            qkv = block.attn.qkv(block.norm1(x).to(self.dtype))
            q, k, v = qkv.unflatten(2, (3, block.attn.num_heads, -1)).permute(2, 0, 3, 1, 4)
            x += block.ls1(block.attn.proj(attention(q, k, v, visible).transpose(1, 2).flatten(2)))
            x += block.ls2(block.mlp(block.norm2(x).to(self.dtype)))
        scores = q[:, :, :1].float() @ k.mT.float() * block.attn.scale
        if visible is not None:
            scores = scores.where(visible, -torch.inf)
        heads, tokens = scores.softmax(-1), F.normalize(model.norm(x), dim=2)
        return [
            (
                heads[n, :, 0, first:end].view(-1, *grid),
                tokens[n, first:end].view(*grid, -1),
                tokens[n, 0],
            )
            for n, (end, grid) in enumerate(zip(ends.tolist(), grids, strict=True))
        ]

    def _tokens(self, picture: np.ndarray, grid: tuple[int, int]) -> Tensor:
        prefix, places = self._start(*grid)
        patches = self.model.patch_embed.proj(standardised(picture, self.device))
        return torch.cat([prefix, patches.flatten(2)[0].T + places])
