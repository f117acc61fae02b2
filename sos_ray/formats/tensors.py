"""Weight files, read without running any code that they hold."""

import pickle
from pathlib import Path

import safetensors.torch
import torch

from sos_ray.errors import InputError


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    """A state dict from a `.safetensors` file, or from a PyTorch file of plain tensors."""
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except (safetensors.SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise InputError(f"{path} is damaged, or is not a file of plain tensors") from error
