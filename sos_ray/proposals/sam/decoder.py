"""SAM's mask decoder for many single-point prompts on each of a batch of images.

The results are those of `segment_anything`. A prompt has 7 tokens and the image 4,096, so each
cross-attention applies its projections to the tokens' side, where they cost next to nothing, and
the first layer shares one copy of an image between all of its prompts.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from segment_anything.modeling import Sam
from segment_anything.modeling.transformer import Attention
from torch import Tensor
from torch.nn import functional as F

from sos_ray.compute import hardware
from sos_ray.proposals.sam.grid import SIDE


class _Cross:
    """A cross-attention between tokens (N, T, 256) and images (N or fewer, 4096, 256).

    Where there are fewer images, each is shared by an equal run of the prompts.
    """

    def __init__(self, attn: Attention, dtype: torch.dtype) -> None:
        self.attn, self.dtype, heads = attn, dtype, attn.num_heads
        self.by_head = -1, (heads, attn.internal_dim // heads)
        scale = (attn.internal_dim // heads) ** -0.5
        self.to_q = (attn.q_proj.weight.T * scale).unflatten(*self.by_head)
        self.q_bias = (attn.q_proj.bias * scale).unflatten(*self.by_head)
        self.to_k = (attn.k_proj.weight.T * scale).unflatten(*self.by_head)
        self.to_v = attn.v_proj.weight.T.unflatten(*self.by_head)
        self.to_out = attn.out_proj.weight.unflatten(*self.by_head)
        # Each head's weights sum to 1, so an equal share of the bias can ride on its values.
        self.out_bias = attn.out_proj.bias / heads

    def _widened(self, tokens: Tensor, weight: Tensor) -> Tensor:
        return torch.einsum("pted,ced->ptec", tokens, weight)

    def _scores(self, wide: Tensor, image: Tensor) -> Tensor:
        return wide.to(self.dtype).reshape(len(image), -1, 256) @ image.mT

    def read(self, tokens: Tensor, placed: Tensor, image: Tensor) -> Tensor:
        """The tokens attend to the image. Returns their update."""
        q = self._widened(self.attn.q_proj(tokens).unflatten(*self.by_head), self.to_k)
        mixed = (self._scores(q, placed).softmax(-1) @ image).float().view_as(q)
        values = torch.einsum("ptec,ced->pted", mixed, self.to_v)
        return self.attn.out_proj(values.flatten(2) + self.attn.v_proj.bias)

    def write(self, placed: Tensor, keys: Tensor, tokens: Tensor) -> Tensor:
        """The image attends to the tokens. Returns its update, (N, 4096, 256)."""
        k = self.attn.k_proj(keys).unflatten(*self.by_head)
        scores = self._scores(self._widened(k, self.to_q), placed).view(*k.shape[:3], -1)
        scores += (k * self.q_bias).sum(-1, keepdim=True).to(self.dtype)
        v = self._widened(self.attn.v_proj(tokens).unflatten(*self.by_head), self.to_out)
        return scores.softmax(1).flatten(1, 2).mT @ (v + self.out_bias).to(self.dtype).flatten(1, 2)


def _among_tokens(attn: Attention, placed: Tensor, tokens: Tensor) -> Tensor:
    projected = torch.stack([attn.q_proj(placed), attn.k_proj(placed), attn.v_proj(tokens)])
    q, k, v = projected.unflatten(3, (attn.num_heads, -1)).transpose(2, 3)
    return attn.out_proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


class Scene(NamedTuple):
    """What all prompts on a batch of images share."""

    images: Tensor  # (B, 4096, 256)
    placed: Tensor  # the same, with the code of each place added
    rows: int  # masks are wanted for this much of the 64 x 64 grid
    columns: int
    details: tuple[Tensor, ...]  # SAM 2's finer levels, one for each upscaling


class Decoder:
    """Scores first, then masks for just the prompts that earn them.

    The copies of the image are of `dtype`. The tokens stay in float32.
    """

    def __init__(self, sam: Sam, dtype: torch.dtype) -> None:
        self.prompts, self.decoder, self.dtype = sam.prompt_encoder, sam.mask_decoder, dtype
        prompts, decoder, layers = self.prompts, self.decoder, self.decoder.transformer.layers
        self.places = prompts.get_dense_pe()[0].flatten(1).T.contiguous().to(dtype)
        # A prompt's tokens are the outputs, its point, and the padding that stands for no box.
        ends = prompts.point_embeddings[1], prompts.not_a_point_embed
        self.start = torch.cat([e.weight for e in (decoder.iou_token, decoder.mask_tokens, *ends)])
        self.reads = [_Cross(layer.cross_attn_token_to_image, dtype) for layer in layers]
        self.writes = [_Cross(layer.cross_attn_image_to_token, dtype) for layer in layers]
        self.last_read = _Cross(decoder.transformer.final_attn_token_to_image, dtype)
        first, norm, _, second, _ = decoder.output_upscaling
        self.norms = [_layer_norm(each, dtype) for each in (*(x.norm4 for x in layers), norm)]
        # A transposed convolution whose stride is its size is one linear layer per input pixel.
        self.upscalings = [
            (conv.weight.permute(2, 3, 1, 0).flatten(0, 2).to(dtype), conv.bias.repeat(4).to(dtype))
            for conv in (first, second)
        ]

    def scene(self, embeddings: Tensor, rows: int = 64, columns: int = 64) -> Scene:
        """`embeddings` are (B, channels, 64, 64)."""
        grid = embeddings.permute(0, 2, 3, 1)
        images = (grid[..., :256] + self.prompts.no_mask_embed.weight).to(self.dtype)
        images = images.flatten(1, 2).contiguous()
        details: tuple[Tensor, ...] = ()
        if grid.shape[3] > 256:
            finer = grid[:, None, ..., 256:].to(self.dtype)
            fine, finest = (level.contiguous() for level in finer.split([256, 512], -1))
            details = fine, finest.unflatten(-1, (4, 128))
        return Scene(images, images + self.places, rows, columns, details)

    def mix(self, scene: Scene, points: Tensor) -> tuple[Tensor, Tensor]:
        """Run the transformer for `points` (B, P, 2), x and y of 1024.

        Returns the prompts' tokens (B, P, T, 256) and their copies of the image (B, P, 4096, 256).
        """
        transformer, image, placed = self.decoder.transformer, scene.images, scene.placed
        grid = points.shape[:2]
        # Not a matrix product, whose rounding would depend on the number of threads.
        waves = self.prompts.pe_layer.positional_encoding_gaussian_matrix
        angles = 2 * torch.pi * (((points + 0.5) * (2 / SIDE) - 1)[..., None] * waves).sum(2)
        codes = torch.cat([angles.sin(), angles.cos()], 2)
        start = tokens = self.start.repeat(grid.numel(), 1, 1)
        start[:, -2] += codes.flatten(0, 1)
        for n, layer in enumerate(transformer.layers):
            if layer.skip_first_layer_pe:
                tokens = _among_tokens(layer.self_attn, tokens, tokens)
            else:
                tokens = tokens + _among_tokens(layer.self_attn, tokens + start, tokens)
            tokens = layer.norm1(tokens)
            tokens = layer.norm2(tokens + self.reads[n].read(tokens + start, placed, image))
            tokens = layer.norm3(tokens + layer.mlp(tokens))
            update = self.writes[n].write(placed, tokens + start, tokens)
            update.unflatten(0, (len(image), -1)).add_(image[:, None])
            image = self.norms[n](update)
            placed = torch.add(image, self.places, out=update)
        tokens = tokens + self.last_read.read(tokens + start, placed, image)
        return transformer.norm_final_attn(tokens).unflatten(0, grid), image.unflatten(0, grid)

    def scores(self, tokens: Tensor) -> Tensor:
        """(B, P, 3): the predicted IoU of each prompt's three masks."""
        return self.decoder.iou_prediction_head(tokens[:, :, 0])[..., 1:]

    def logits(self, scene: Scene, tokens: Tensor, image: Tensor) -> Tensor:
        """(B x P x 3, 4 rows, 4 columns): each prompt's masks."""
        rows, columns = scene.rows, scene.columns
        x = image.unflatten(2, (64, 64))[:, :, :rows, :columns].contiguous()
        for level, (weight, bias) in enumerate(self.upscalings):
            x = hardware.linear(x, weight, bias)
            if scene.details:
                x += scene.details[level]
            x = x.unflatten(-1, (4, -1))
            x = F.gelu(x if level else self.norms[-1](x))
        heads, own = self.decoder.output_hypernetworks_mlps, tokens.unbind(2)
        filters = torch.stack([heads[i](own[1 + i]) for i in (1, 2, 3)], 2).to(self.dtype)
        masks = (filters @ x.flatten(2, -2).mT).view(-1, rows, columns, 2, 2, 2, 2)
        return masks.permute(0, 1, 3, 5, 2, 4, 6).reshape(-1, 4 * rows, 4 * columns)


def _layer_norm(norm: Any, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    weight, bias, shape = norm.weight.to(dtype), norm.bias.to(dtype), norm.weight.shape
    return lambda x: F.layer_norm(x, shape, weight, bias, norm.eps)
