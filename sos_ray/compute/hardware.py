"""Which device and arithmetic to use."""

import logging
import sys
import warnings
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from sos_ray.compute import internals
from sos_ray.errors import InputError

log = logging.getLogger(__name__)

FLOAT_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@cache
def gpu_problem() -> str | None:
    """Why PyTorch cannot compute on this machine's GPU, with the remedy."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            # A GPU that is too old for this build is found, and fails only when a kernel runs.
            ones = torch.ones(8, 8, device="cuda")
            (ones @ ones).sum().item()
        except (AssertionError, RuntimeError) as error:
            said = " ".join(str(each) for each in [error, *(w.message for w in caught)])
            cause = str(error).strip().splitlines()[0]
            return f"PyTorch cannot use the GPU ({cause}). {_remedy(said)}"
    return None


def gpu_memory() -> int:
    """The bytes that are free on this machine's GPU, or 0 where it cannot be used."""
    return 0 if gpu_problem() else torch.cuda.mem_get_info()[0]


def _remedy(said: str) -> str:
    if sys.platform == "darwin":
        return "sos-ray uses NVIDIA GPUs alone, and so runs on a Mac's CPU"
    if torch.version.cuda is None:
        return "This PyTorch has no CUDA: install a build that has"
    if "no kernel image" in said or "capability" in said:
        return "This PyTorch has no kernels for so old a GPU: install a build for an earlier CUDA"
    if "out of memory" in said or "busy" in said:
        return "Another program holds the GPU"
    return (
        f"Install an NVIDIA driver for CUDA {torch.version.cuda}, "
        "or a PyTorch that is built for the CUDA version which nvidia-smi shows"
    )


def choose_device(wanted: str) -> torch.device:
    if wanted == "cpu" or not (problem := gpu_problem()):
        return torch.device("cpu" if wanted == "cpu" else "cuda")
    if wanted == "cuda":
        raise InputError(f"device is cuda, but {problem}. Or set device=cpu")
    if torch.cuda.device_count() or torch.backends.mps.is_available():
        log.warning("Going on with the CPU, because %s", problem)
    return torch.device("cpu")


def has_onednn(device: torch.device) -> bool:
    """Whether this is an x86 processor that oneDNN has vector code for."""
    vectors = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and vectors and torch.backends.mkldnn.is_available()


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is faster than float32 there.

    Intel's AVX-512 takes bf16 and is slower in it, so those processors need AMX, which a virtual
    machine may hide. AMD's, which alone have SSE4a, gain from AVX-512's.
    """
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    has = torch.cpu.get_capabilities()
    return has_onednn(device) and (has["amx_bf16"] or (has["avx512_bf16"] and has["sse4a"]))


def half_precision(device: torch.device) -> str:
    """The fastest float type of the device. GPUs from before bf16, such as the T4, have fp16."""
    if has_bf16(device):
        return "bf16"
    return "fp16" if device.type == "cuda" else "fp32"


def elements_at_once(device: torch.device) -> int:
    """The size of a piece of work: what a CPU's cache holds, or enough to fill a GPU."""
    return 1 << (25 if device.type == "cuda" else 21)


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """A tensor on `device`. The host does not wait for the work that is queued there."""
    return torch.from_numpy(array).to(device, non_blocking=True)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`torch.nn.functional.linear` on the fastest kernel, for inference."""
    if (
        x.is_cpu
        and x.dtype == torch.float32
        and has_onednn(x.device)
        and not torch.is_autocast_enabled("cpu")
    ):
        return internals.onednn_linear(x, weight, bias)
    return nn.functional.linear(x, weight, bias)


class _Linear(nn.Linear):
    """Shares the parameters of `layer`."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def for_inference(model: nn.Module, device: torch.device) -> None:
    """Move and freeze `model`, and make its linear layers call `linear`."""
    model.to(device).eval().requires_grad_(False)
    for name, layer in list(model.named_modules()) if has_onednn(device) else ():
        if type(layer) is nn.Linear:
            model.set_submodule(name, _Linear(layer))
