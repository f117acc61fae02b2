"""SAM's mask decoder for many single-point prompts on one image.

The results are those of `segment_anything`. A prompt has 7 tokens and the image 4,096, so each
cross-attention applies its projections to the tokens' side, where they cost next to nothing, and
the first layer shares one copy of the image between all prompts.
"""

from typing import Any, NamedTuple

import torch
from segment_anything.modeling import Sam
from segment_anything.modeling.transformer import Attention
from torch import Tensor
from torch.nn import functional as F

from sos_ray import hardware


def _heads(attn: Attention, x: Tensor) -> Tensor:
    return x.unflatten(-1, (attn.num_heads, -1))


def _read_image(attn: Attention, tokens: Tensor, keys: Tensor, image: Tensor) -> Tensor:
    """Tokens (P, T, 256) attend to the image, (4096, 256) or (P, 4096, 256)."""
    q = _heads(attn, attn.q_proj(tokens))
    q = torch.einsum("pted,ced->ptec", q * q.shape[-1] ** -0.5, _heads(attn, attn.k_proj.weight.T))
    mixed = ((q.flatten(1, 2).to(keys.dtype) @ keys.mT).softmax(-1) @ image).float()
    values = torch.einsum("ptec,ced->pted", mixed.view(q.shape), _heads(attn, attn.v_proj.weight.T))
    return attn.out_proj(values.flatten(2) + attn.v_proj.bias)


def _write_image(attn: Attention, queries: Tensor, keys: Tensor, tokens: Tensor) -> Tensor:
    """The image attends to the tokens. Returns its update, (P, 4096, 256)."""
    k = _heads(attn, attn.k_proj(keys))
    k = k * k.shape[-1] ** -0.5
    wide = torch.einsum("pted,ced->ptec", k, _heads(attn, attn.q_proj.weight.T))
    scores = (wide.flatten(1, 2).to(queries.dtype) @ queries.mT).unflatten(1, k.shape[1:3])
    scores += (k * _heads(attn, attn.q_proj.bias)).sum(-1, keepdim=True)
    v = _heads(attn, attn.v_proj(tokens))
    v = torch.einsum("pted,ced->ptec", v, _heads(attn, attn.out_proj.weight))
    # Each head's weights sum to 1, so an equal share of the bias can ride on its values.
    v = v + attn.out_proj.bias / attn.num_heads
    return scores.softmax(1).flatten(1, 2).mT @ v.flatten(1, 2).to(queries.dtype)


class Scene(NamedTuple):
    """What all prompts on one image share."""

    image: Tensor  # (4096, 256)
    rows: int  # masks are wanted for this much of the 64 x 64 grid
    columns: int
    details: tuple[Tensor, ...]  # SAM 2's finer levels, one for each upscaling


class Decoder:
    """Scores first, then masks for just the prompts that earn them.

    The copies of the image are of `dtype`. The tokens stay in float32.
    """

    def __init__(self, sam: Sam, dtype: torch.dtype) -> None:
        self.prompts, self.decoder, self.dtype = sam.prompt_encoder, sam.mask_decoder, dtype
        self.places = self.prompts.get_dense_pe()[0].flatten(1).T.contiguous().to(dtype)

    def scene(self, embedding: Tensor, rows: int = 64, columns: int = 64) -> Scene:
        image = embedding[:256].flatten(1).T + self.prompts.no_mask_embed.weight
        details: tuple[Tensor, ...] = ()
        if len(embedding) > 256:
            finer = embedding[256:].permute(1, 2, 0).to(self.dtype)
            details = finer[..., :256].contiguous(), finer[..., 256:].reshape(64, 64, 4, 128)
        return Scene(image.contiguous().to(self.dtype), rows, columns, details)

    def mix(self, scene: Scene, points: Tensor) -> tuple[Tensor, Tensor]:
        """Run the transformer for `points` (P, 2), x and y of 1024.

        Returns the prompts' tokens (P, T, 256) and their copies of the image (P, 4096, 256).
        """
        decoder, transformer, image = self.decoder, self.decoder.transformer, scene.image
        sparse, _ = self.prompts((points[:, None], points.new_ones(len(points), 1)), None, None)
        outputs = torch.cat([decoder.iou_token.weight, decoder.mask_tokens.weight])
        start = tokens = torch.cat([outputs.expand(len(points), -1, -1), sparse], 1)
        for layer in transformer.layers:
            if layer.skip_first_layer_pe:
                tokens = layer.self_attn(tokens, tokens, tokens)
            else:
                tokens = tokens + layer.self_attn(tokens + start, tokens + start, tokens)
            tokens = layer.norm1(tokens)
            placed = image + self.places
            seen = _read_image(layer.cross_attn_token_to_image, tokens + start, placed, image)
            tokens = layer.norm2(tokens + seen)
            tokens = layer.norm3(tokens + layer.mlp(tokens))
            update = _write_image(layer.cross_attn_image_to_token, placed, tokens + start, tokens)
            image = _normalised(update.add_(image), layer.norm4)
        final = transformer.final_attn_token_to_image
        seen = _read_image(final, tokens + start, image + self.places, image)
        return transformer.norm_final_attn(tokens + seen), image

    def scores(self, tokens: Tensor) -> Tensor:
        """(P, 3): the predicted IoU of each prompt's three masks."""
        return self.decoder.iou_prediction_head(tokens[:, 0])[:, 1:]

    def logits(self, scene: Scene, tokens: Tensor, image: Tensor) -> Tensor:
        """(P, 3, 4 rows, 4 columns): each prompt's masks."""
        first, norm, _, second, _ = self.decoder.output_upscaling
        rows, columns = scene.rows, scene.columns
        x = image.unflatten(1, (64, 64))[:, :rows, :columns].contiguous()
        # A transposed convolution whose stride is its size is one linear layer per input pixel.
        for level, conv in enumerate((first, second)):
            weight = conv.weight.permute(2, 3, 1, 0).flatten(0, 2)
            x = hardware.linear(x, weight.to(x.dtype), conv.bias.repeat(4).to(x.dtype))
            if scene.details:
                x += scene.details[level]
            x = x.unflatten(-1, (4, -1))
            x = F.gelu(x if level else _normalised(x, norm))
        heads = self.decoder.output_hypernetworks_mlps
        filters = torch.stack([heads[i](tokens[:, 1 + i]) for i in (1, 2, 3)], 1).to(x.dtype)
        masks = (filters @ x.flatten(1, -2).mT).view(-1, 3, rows, columns, 2, 2, 2, 2)
        return masks.permute(0, 1, 2, 4, 6, 3, 5, 7).reshape(-1, 3, 4 * rows, 4 * columns)


def _normalised(x: Tensor, norm: Any) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], norm.weight.to(x.dtype), norm.bias.to(x.dtype), norm.eps)
