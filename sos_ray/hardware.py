"""Which device and arithmetic to use."""

import torch
from torch import Tensor, nn

from sos_ray.errors import InputError


def choose_device(wanted: str) -> torch.device:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError("device is cuda, but PyTorch finds no usable GPU")
    return torch.device("cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu")


def has_onednn(device: torch.device) -> bool:
    """Whether this is an x86 processor that oneDNN has vector code for."""
    vectors = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and vectors and torch.backends.mkldnn.is_available()


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return has_onednn(device) and torch.cpu._is_avx512_bf16_supported()


def has_vnni() -> bool:
    return torch.cpu._is_vnni_supported()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """For inference. In float32 PyTorch would call MKL, which runs at half speed on AMD."""
    if x.dtype == torch.float32 and has_onednn(x.device) and not torch.is_autocast_enabled("cpu"):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


class _Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def for_inference(model: nn.Module, device: torch.device) -> None:
    """Move and freeze `model`, and make its linear layers call `linear`."""
    model.to(device).eval().requires_grad_(False)
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = _Linear
