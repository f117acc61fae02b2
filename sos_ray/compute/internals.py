"""Every call into a private part of torch or torchvision, each with its reason.

pyproject.toml bounds both at the newest versions that `tests/compute/test_internals.py` has passed
with: torch 2.16 and torchvision 0.29. Run it before you raise either bound.
"""

from typing import Any

import torch
from torch import Tensor


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The public float32 `linear` always calls MKL, which runs at half speed on AMD."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def pack_int8(weight: Tensor) -> Any:
    """For `int8_linear`. torch's public quantised layers are deprecated, and share one scale."""
    return torch.ops.onednn.qlinear_prepack(weight, None)


def int8_linear(x: Tensor, packed: Any, scales: Tensor, zeros: Tensor) -> Tensor:
    """float32 `(x - 128) @ weight.T * scales`, for uint8 `x`. `zeros` has a 0 for each output."""
    return torch.ops.onednn.qlinear_pointwise(
        x, 1.0, 128, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


def roi_align_backward(gradient: Tensor, rois: Tensor, *arguments: Any) -> Tensor:
    """mmcv asks for the gradient apart from the forward pass, which autograd would repeat.

    `arguments` are the scale, the output's height and width, the input's shape, the sampling ratio
    and whether it is aligned.
    """
    import torchvision  # noqa: F401  (registers the operation)

    return torch.ops.torchvision._roi_align_backward(gradient, rois, *arguments)
