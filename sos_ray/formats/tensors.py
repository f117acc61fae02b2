"""Tensors from weight files, read without running any code that they hold, and from images."""

import pickle
from pathlib import Path
from typing import TypeVar

import numpy as np
import safetensors.torch
import torch
from PIL import Image

from sos_ray.errors import InputError
from sos_ray.formats import weights

IMAGENET_MEAN = 123.675, 116.28, 103.53
IMAGENET_SPREAD = 58.395, 57.12, 57.375

Module = TypeVar("Module", bound=torch.nn.Module)


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    """A state dict from a `.safetensors` file, or from a PyTorch file of plain tensors."""
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except (safetensors.SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise InputError(f"{path} is damaged, or is not a file of plain tensors") from error


def load_into(model: Module, name: str, key: str) -> Module:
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
    """(1, 3, height, width): `image` at `size`, with ImageNet's mean and spread."""
    pixels = torch.from_numpy(np.array(image.resize(size, Image.Resampling.BILINEAR))).to(device)
    mean, spread = torch.tensor([IMAGENET_MEAN, IMAGENET_SPREAD], device=device)
    return ((pixels - mean) / spread).permute(2, 0, 1)[None]
