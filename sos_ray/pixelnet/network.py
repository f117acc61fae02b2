"""A pretrained timm backbone under a light U-Net decoder."""

import ast
from typing import Any

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from sos_ray import hardware
from sos_ray.errors import InputError
from sos_ray.formats import images
from sos_ray.formats import model as model_folder
from sos_ray.formats.storage import Place
from sos_ray.formats.tensors import normalised, read_tensors

_STRIDE = 32
_WIDTHS = (32, 48, 64, 96, 128)  # of the decoder, from the finest level
_PERIODS = (16, 40, 100)  # in output pixels


def _block(inputs: int, outputs: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class PixelNet(nn.Module):
    """`field` is the side of the crops that it is trained on, and so its receptive field."""

    def __init__(self, architecture: str, features: int, field: int) -> None:
        super().__init__()
        self.field = field
        backbone: Any = timm.create_model(architecture, features_only=True)
        self.backbone, channels = backbone, backbone.feature_info.channels()
        widths = _WIDTHS[-len(channels) :]
        # Waves across the image let the decoder tell apart neighbours that look the same.
        below = [*widths[1:], 0]
        self.levels = nn.ModuleList(
            _block(own + lower + 4 * len(_PERIODS), width)
            for own, lower, width in zip(channels, below, widths, strict=True)
        )
        self.head = nn.Sequential(
            _block(widths[0], widths[0]), nn.Conv2d(widths[0], 1 + features, 1)
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """For normalised images (B, 3, H, W), at the backbone's finest stride: the logit of lying
        in an annotated object, (B, h, w), and unit features, (B, h, w, features)."""
        x = None
        for own, level in zip(self.backbone(pixels)[::-1], self.levels[::-1], strict=True):
            parts = [own, _waves(own, pixels.shape[2] / own.shape[2] / 2)]
            if x is not None:
                parts.append(F.interpolate(x, own.shape[2:], mode="bilinear"))
            x = level(torch.cat(parts, 1).contiguous(memory_format=torch.channels_last))
        out = self.head(x).float().permute(0, 2, 3, 1)
        return out[..., 0], F.normalize(out[..., 1:], dim=-1)

    @torch.inference_mode()
    def infer(self, image: Image.Image, long_side: int) -> tuple[Tensor, Tensor]:
        """Probability (h, w) and features (h, w, features) for the image at `long_side`."""
        fitted = images.fitted(image.size, long_side)
        width, height = (max(1, round(side / _STRIDE)) * _STRIDE for side in fitted)
        logits, features = self(normalised(image, (width, height), next(self.parameters()).device))
        return logits[0].sigmoid(), features[0]


def _waves(like: Tensor, step: float) -> Tensor:
    batch, _, height, width = like.shape
    rates = 2 * torch.pi * step / torch.tensor(_PERIODS, device=like.device)[:, None, None]
    y, x = ((torch.arange(side, device=like.device) + 0.5) for side in (height, width))
    angles = torch.cat(torch.broadcast_tensors(rates * y[:, None], rates * x))
    return torch.cat([angles.sin(), angles.cos()]).to(like.dtype).expand(batch, -1, -1, -1)


def load_network(model: Place, preset: str, device: torch.device) -> PixelNet:
    file = model_folder.weights_file(model)
    shape = ast.literal_eval(model_folder.describe(file, preset).config)["model"]
    if not timm.is_model(shape["architecture"]) or ":" in shape["architecture"]:
        raise InputError(f"{file} names {shape['architecture']}, which is no architecture of timm")
    network = PixelNet(**shape)
    with file.local_copy() as path:
        network.load_state_dict(read_tensors(path))
    hardware.for_inference(network, device)
    return network
