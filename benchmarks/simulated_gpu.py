"""Running the CUDA code on a CPU, with tensors that claim to be on a GPU.

It refuses what CUDA refuses: an operation on tensors of two devices, and a GPU tensor as a NumPy
array. It counts what a GPU would wait for. It says nothing of a GPU's kernels or of their speed.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from sos_ray.compute import hardware
from sos_ray.patching import replaced

CUDA = torch.device("cuda")

_STAND_IN = torch.empty(0)
_TO_HOST = {"cpu", "item", "tolist", "__bool__", "__int__", "__float__", "__index__"}
# The host must learn a value before these can return, such as the size of their result.
_WAITING = {"nonzero", "argwhere", "unique", "masked_select", "bincount", "equal", "allclose"}
_PRODUCTS = {"linear", "matmul", "__matmul__", "einsum", "conv2d", "scaled_dot_product_attention"}
_HALVES = torch.float16, torch.bfloat16
_ACROSS_DEVICES = {"copy_", "_has_compatible_shallow_copy_type"}


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in _leaves(each)]
    return [value]


def _on_gpu(value: Any) -> bool:
    return getattr(value, "on_simulated_gpu", False)


def _without_data(value: Any) -> Any:
    if isinstance(value, list | tuple) and any(map(_on_gpu, value)):
        return type(value)([_without_data(each) for each in value])
    return _STAND_IN if _on_gpu(value) else value


def _widened(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_widened(each) for each in value]
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value


def _fused_attention(q: Tensor, k: Tensor, v: Tensor, *rest: Any, **options: Any) -> Tensor:
    """Unlike a GPU, a CPU would hold all scores in memory for values narrower than the keys."""
    wide = F.pad(v, (0, q.shape[-1] - v.shape[-1]))
    return F.scaled_dot_product_attention(q, k, wide, *rest, **options)[..., : v.shape[-1]]


class SimulatedGpu(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: Counter[str] = Counter()  # also each read of a property, such as `shape`
        self.syncs: Counter[str] = Counter()
        self.results: list[Any] = []  # of each call, with stand-ins for tensors on the GPU
        self.replay: Iterator[Any] | None = None  # while set, calls return these at once

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if self.replay is not None:
            return next(self.replay)
        result = self._call(function, args, dict(kwargs or {}))
        self.results.append(_without_data(result))
        return result

    def _call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        name = function.__name__
        if name in ("__get__", "__set__"):
            name = function.__self__.__name__ + "=" * (name == "__set__")
        self.calls[name] += 1
        tensors = [each for each in _leaves([args, *kwargs.values()]) if isinstance(each, Tensor)]
        from_gpu = any(map(_on_gpu, tensors))
        if from_gpu and name in ("device", "is_cuda", "is_cpu"):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[name]
        if name == "data=":
            args[0].on_simulated_gpu = _on_gpu(args[1])
        elif from_gpu:
            self._check(name, args, tensors)
        args, to_gpu = self._destination(name, args, kwargs, from_gpu)
        if name == "scaled_dot_product_attention":
            function = _fused_attention
        if name in _PRODUCTS and from_gpu and (half := tensors[0].dtype) in _HALVES:
            # As on a GPU, sums are in float32, and the result is rounded. Most CPUs are far
            # slower in half precision.
            assert {each.dtype for each in tensors} <= {half, torch.bool}
            options = {key: _widened(value) for key, value in kwargs.items()}
            result = function(*map(_widened, args), **options).to(half)
        else:
            result = function(*args, **kwargs)
        if name in ("to", "cpu") and to_gpu != _on_gpu(args[0]) and result is args[0]:
            result = result.clone()
        for each in _leaves(result) if to_gpu and name != "copy_" else ():
            if isinstance(each, Tensor):
                each.on_simulated_gpu = True
        return result

    def _check(self, name: str, args: Any, tensors: list[Tensor]) -> None:
        """Of a call with a tensor on the GPU."""
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert a cuda tensor to numpy")
        if name in ("__getitem__", "__setitem__"):
            if not _on_gpu(args[0]):
                raise RuntimeError("a tensor on the CPU is indexed by one on the GPU")
            for index in args[1] if isinstance(args[1], tuple) else [args[1]]:
                is_array = isinstance(index, Tensor | np.ndarray | list | tuple)
                if is_array and (not _on_gpu(index) or index.dtype == torch.bool):
                    self.syncs[name] += 1
            tensors = [args[0], *(each for each in args[2:] if isinstance(each, Tensor))]
        if any(each.dim() and not _on_gpu(each) for each in tensors):
            if name not in _ACROSS_DEVICES and name != "to":
                raise RuntimeError(f"{name} has tensors on two devices, cuda and cpu")
            self.syncs[name] += 1
        if name in _TO_HOST | _WAITING:
            self.syncs[name] += 1

    def _destination(
        self, name: str, args: Any, kwargs: dict[str, Any], from_gpu: bool
    ) -> tuple[Any, bool]:
        """The arguments with the CPU for the GPU, and whether the result is to be on the GPU."""
        device = kwargs.get("device")
        if name == "to" and len(args) > 1 and isinstance(args[1], str | torch.device):
            device, args = args[1], (args[0], "cpu", *args[2:])
        elif name == "to" and len(args) > 1 and isinstance(args[1], Tensor):
            device = CUDA if _on_gpu(args[1]) else "cpu"
        elif device is None:
            return args, from_gpu and name != "cpu"
        elif torch.device(device).type == "cuda":
            kwargs["device"] = "cpu"
        to_gpu = torch.device(device).type == "cuda"
        copies = name in ("to", "tensor", "as_tensor") and to_gpu != from_gpu
        if copies and not (to_gpu and kwargs.get("non_blocking")):
            self.syncs[name] += 1
        return args, to_gpu


@contextmanager
def simulated_gpu(has_bf16: bool = True) -> Iterator[SimulatedGpu]:
    """Within the block and this thread, `device=cuda` works."""
    with (
        replaced(vars(hardware), {"gpu_problem": lambda: None}),
        replaced(vars(torch.cuda), {"is_bf16_supported": lambda **_: has_bf16}),
        SimulatedGpu() as gpu,
    ):
        yield gpu
