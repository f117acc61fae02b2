"""Mixed precision for the layers alone. Boxes would lose pixels in half precision."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from mmdet.models import BBoxHead, FCNMaskHead, RPNHead
from mmengine.utils import apply_to

from sos_ray.models.mmdet.small.proposals import DenseProposals
from sos_ray.models.mmdet.small.regions import FitBoxHead


def speed_up(model: Any, device: torch.device, half: torch.dtype | None) -> None:
    """Run the backbone, the neck and the known heads in `half`. What they return is float32."""

    def mixed(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with torch.autocast(device.type, half, enabled=half is not None):
                return apply_to(function(*args, **kwargs), torch.is_tensor, torch.Tensor.float)

        return call

    # oneDNN and cuDNN both convolve faster in this layout.
    model.to(memory_format=torch.channels_last)
    model.extract_feat = mixed(model.extract_feat)
    for head in model.modules():
        if isinstance(head, BBoxHead | FCNMaskHead | RPNHead | DenseProposals | FitBoxHead):
            head.forward = mixed(head.forward)  # type: ignore[method-assign]
