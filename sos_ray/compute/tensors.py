"""Tensors from weight files, read without running any code that they hold, and from images."""

import pickle
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image

from sos_ray.compute import hardware
from sos_ray.errors import InputError
from sos_ray.formats import weights

IMAGENET_MEAN = 123.675, 116.28, 103.53
IMAGENET_SPREAD = 58.395, 57.12, 57.375


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    """A state dict from a `.safetensors` file, or from a PyTorch file of plain tensors."""
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except (safetensors.SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise InputError(f"{path} is damaged, or is not a file of plain tensors") from error


def load_into[Module: torch.nn.Module](model: Module, name: str, key: str) -> Module:
    """Fill `model` from the weights that the setting `key` names. They may hold more."""
    state = read_tensors(weights.fetch(name))
    try:
        missing = model.load_state_dict(state, strict=False).missing_keys
    except RuntimeError as error:
        raise InputError(f"{key}: {name} has the shapes of another network") from error
    if missing:
        raise InputError(f"{key}: {name} does not fit: it lacks {missing[0]}")
    return model


def normalised(image: Image.Image, size: tuple[int, int], device: torch.device) -> torch.Tensor:
    """`image` at `size`, as `standardised` gives it."""
    return standardised(np.array(image.resize(size, Image.Resampling.BILINEAR)), device)


def standardised(pixels: np.ndarray, device: torch.device) -> torch.Tensor:
    return standardised_tensor(hardware.upload(pixels, device))


def standardised_tensor(pixels: torch.Tensor) -> torch.Tensor:
    """(1, 3, height, width) with ImageNet's mean and spread, from (height, width, 3) uint8."""
    mean, spread = _imagenet(pixels.device)
    return (pixels[None].permute(0, 3, 1, 2).float() - mean) / spread


@cache
def _imagenet(device: torch.device) -> tuple[torch.Tensor, ...]:
    return torch.tensor([IMAGENET_MEAN, IMAGENET_SPREAD], device=device).view(2, 3, 1, 1).unbind()
