"""Mixed precision for the layers alone. Boxes would lose pixels in half precision."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from mmdet.models import BBoxHead, FCNMaskHead, RPNHead
from mmengine.utils import apply_to

from sos_ray.models.mmdet.small.proposals import DenseProposals
from sos_ray.models.mmdet.small.regions import FitBoxHead


def _is_too_narrow(layer: torch.nn.Module) -> bool:
    """With channels last, oneDNN's AVX2 kernel for such a layer's gradient hangs or crashes."""
    if not isinstance(layer, torch.nn.Conv2d):
        return False
    return layer.kernel_size == (1, 1) and max(layer.stride) > 1 and layer.in_channels < 8


def speed_up(model: Any, device: torch.device, half: torch.dtype | None) -> None:
    """Run the backbone, the neck and the known heads in `half`. What they return is float32."""

    def mixed(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with torch.autocast(device.type, half, enabled=half is not None):
                return apply_to(function(*args, **kwargs), torch.is_tensor, torch.Tensor.float)

        return call

    if not (model.training and any(map(_is_too_narrow, model.modules()))):
        model.to(memory_format=torch.channels_last)  # oneDNN and cuDNN convolve faster in it
    model.extract_feat = mixed(model.extract_feat)
    for head in model.modules():
        if isinstance(head, BBoxHead | FCNMaskHead | RPNHead | DenseProposals | FitBoxHead):
            head.forward = mixed(head.forward)  # type: ignore[method-assign]
