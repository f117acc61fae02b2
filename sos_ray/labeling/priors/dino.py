"""The paper's prior: where DINO's class token looks in the last layer."""

from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor
from torch.nn import functional as F

from sos_ray.config import LabelSettings
from sos_ray.errors import InputError
from sos_ray.formats import images, weights
from sos_ray.formats.tensors import read_tensors
from sos_ray.labeling.sampling import SAMPLING_SIDE, Prompts, sample_points, shape_prior


def build(patch: int = 16) -> Any:
    """ViT-S with random weights."""
    name = f"vit_small_patch{patch}_224"
    return timm.create_model(name, num_classes=0, dynamic_img_size=True).eval()


def load(settings: LabelSettings, device: torch.device) -> "DinoPrior":
    path = weights.fetch(settings.dino)
    state = read_tensors(path)
    try:
        model = build(state["patch_embed.proj.weight"].shape[-1])
        model.load_state_dict(state)
    except (KeyError, RuntimeError) as error:
        raise InputError(f"label.dino: {path} does not hold DINO ViT-S/16 or ViT-S/8") from error
    return DinoPrior(model.to(device), settings)


def class_attention(model: Any, pixels: Tensor) -> Tensor:
    """(B, heads, patches) for normalised images (B, 3, H, W): one row of the last attention."""
    x = model._pos_embed(model.patch_embed(pixels))
    for block in model.blocks[:-1]:
        x = block(x)
    last = model.blocks[-1]
    x = last.norm1(x)
    (to_q, to_k, _), (q_bias, k_bias, _) = (
        last.attn.qkv.weight.chunk(3),
        last.attn.qkv.bias.chunk(3),
    )
    q = F.linear(x[:, 0], to_q, q_bias).unflatten(-1, (last.attn.num_heads, -1))
    k = F.linear(x, to_k, k_bias).unflatten(-1, (last.attn.num_heads, -1))
    scores = torch.einsum("bed,bned->ben", q * last.attn.scale, k)
    return scores.softmax(-1)[..., model.num_prefix_tokens :]


class DinoPrior:
    def __init__(self, model: Any, settings: LabelSettings) -> None:
        self.model, self.settings = model, settings
        device = model.cls_token.device
        self.mean = torch.tensor(IMAGENET_DEFAULT_MEAN, device=device) * 255
        self.std = torch.tensor(IMAGENET_DEFAULT_STD, device=device) * 255

    def pixels(self, image: Image.Image) -> Tensor:
        """(1, 3, H, W): the image at `dino_size`, stretched to the nearest whole patches."""
        patch = self.model.patch_embed.patch_size[0]
        fitted = images.fitted(image.size, self.settings.dino_size)
        width, height = (max(1, round(side / patch)) * patch for side in fitted)
        array = np.array(image.resize((width, height), Image.Resampling.BILINEAR))
        pixels = (torch.from_numpy(array).to(self.mean.device) - self.mean) / self.std
        return pixels.permute(2, 0, 1)[None]

    @torch.inference_mode()
    def attention(self, image: Image.Image) -> np.ndarray:
        """(rows, columns) of patches: the maximum over the heads."""
        pixels = self.pixels(image)
        rows = pixels.shape[2] // self.model.patch_embed.patch_size[0]
        return class_attention(self.model, pixels)[0].amax(0).view(rows, -1).cpu().numpy()

    def __call__(self, image: Image.Image, rng: np.random.Generator) -> Prompts:
        settings, attention = self.settings, self.attention(image)
        size = images.fitted(image.size, SAMPLING_SIDE)
        prior = np.asarray(Image.fromarray(attention).resize(size, Image.Resampling.BILINEAR))
        prior = shape_prior(prior, settings.prior_floor, settings.prior_from_minimum)
        points = sample_points(prior, settings.prompts, settings.prompt_spacing, rng)
        return Prompts(points, attention)
