"""A pretrained timm backbone under a light U-Net decoder."""

import ast
from typing import Any, NamedTuple

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from sos_ray.compute import hardware
from sos_ray.compute.tensors import normalised, read_tensors
from sos_ray.errors import InputError
from sos_ray.formats import images
from sos_ray.storage import Place
from sos_ray.store import model as model_folder

CLOSENESS = 0.8
"""Two features belong to one segment where their |cosine| is above this."""

_STRIDE = 32
_WIDTHS = (32, 48, 64, 96, 128)  # of the decoder, from the finest level
_PERIODS = (16, 44, 120, 330)  # in output pixels
_DIRECTIONS = 3
_FREE = 6  # dimensions of a feature that are no waves
_STEP = 16  # output pixels of offset for each unit of the head


class Pixels(NamedTuple):
    """What the network says of each pixel, at the backbone's finest stride: (B, h, w, ...)."""

    annotated: Tensor  # the logit of lying in an annotated object
    overlap: Tensor | None = None  # the logit of the IoU that its segment will have with it
    centres: Tensor | None = None  # x and y of its object's centre, in output pixels
    features: Tensor | None = None  # of unit length


def _block(inputs: int, outputs: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class PixelNet(nn.Module):
    """`field` is the side of the crops that it is trained on, and so its receptive field."""

    def __init__(self, architecture: str, features: bool, field: int) -> None:
        super().__init__()
        self.field = field
        backbone: Any = timm.create_model(architecture, features_only=True)
        self.backbone, channels = backbone, backbone.feature_info.channels()
        widths = _WIDTHS[-len(channels) :]
        self.levels = nn.ModuleList(
            _block(own + lower, width)
            for own, lower, width in zip(channels, [*widths[1:], 0], widths, strict=True)
        )
        self.outputs = [1, 1, 2, len(_PERIODS), _FREE] if features else [1]
        self.head = nn.Sequential(
            _block(widths[0], widths[0]), nn.Conv2d(widths[0], sum(self.outputs), 1)
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pixels: Tensor) -> Pixels:
        """For normalised images (B, 3, H, W)."""
        x = None
        for own, level in zip(self.backbone(pixels)[::-1], self.levels[::-1], strict=True):
            if x is not None:
                own = torch.cat([own, F.interpolate(x, own.shape[2:], mode="bilinear")], 1)
            x = level(own.contiguous(memory_format=torch.channels_last))
        annotated, *rest = self.head(x).float().permute(0, 2, 3, 1).split(self.outputs, -1)
        if not rest:
            return Pixels(annotated[..., 0])
        overlap, offsets, loudness, free = rest
        centres = places(offsets) + _STEP * offsets
        with torch.autocast(pixels.device.type, enabled=False):
            features = F.normalize(torch.cat([_waves(centres, loudness), free], -1), dim=-1)
        return Pixels(annotated[..., 0], overlap[..., 0], centres, features)

    @torch.inference_mode()
    def infer(self, image: Image.Image, long_side: int) -> Pixels:
        """For a batch of this one image, at `long_side`."""
        fitted = images.fitted(image.size, long_side)
        width, height = (max(1, round(side / _STRIDE)) * _STRIDE for side in fitted)
        return self(normalised(image, (width, height), next(self.parameters()).device))


def places(like: Tensor) -> Tensor:
    """(h, w, 2): x and y of each pixel of `like`, (..., h, w, channels)."""
    y, x = (torch.arange(side, device=like.device).float() for side in like.shape[-3:-1])
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)


def _waves(centres: Tensor, loudness: Tensor) -> Tensor:
    """Plane waves, read at each pixel's centre, so that neighbours which look alike still differ.

    The network chooses each period's `loudness`: short waves part small objects, and long ones
    forgive a large object's centre for being less exact.
    """
    count = len(_PERIODS) * _DIRECTIONS
    turns = torch.arange(count, device=centres.device).view(_DIRECTIONS, -1).T * torch.pi / count
    rates = 2 * torch.pi / torch.tensor(_PERIODS, device=centres.device)[:, None]
    angles = centres @ (torch.stack([turns.cos(), turns.sin()]) * rates).flatten(1)
    amplitudes = loudness.sigmoid().repeat_interleave(_DIRECTIONS, -1)
    return torch.cat([amplitudes * angles.cos(), amplitudes * angles.sin()], -1)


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
