"""The two compiled operations that Mask R-CNN needs, from torchvision in place of full mmcv."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from sos_ray.errors import InputError

_NAME = "mmcv._ext"


class _Operations(ModuleType):
    """Stands in for mmcv's extension. torch is imported only when an operation runs."""

    @staticmethod
    def nms(boxes: Any, scores: Any, iou_threshold: float, offset: int) -> Any:
        import torchvision

        boxes = boxes.float() + boxes.new_tensor([0, 0, offset, offset])
        return torchvision.ops.nms(boxes, scores.float(), iou_threshold)

    @staticmethod
    def roi_align_forward(features: Any, rois: Any, output: Any, *_: Any, **options: Any) -> None:
        import torchvision

        scale, *size = _geometry(options)
        output.copy_(torchvision.ops.roi_align(features, rois, size, scale, *_sampling(options)))

    @staticmethod
    def roi_align_backward(gradient: Any, rois: Any, *others: Any, **options: Any) -> None:
        from sos_ray.compute import internals

        out = others[-1]
        arguments = *_geometry(options), *out.shape, *_sampling(options)
        out.copy_(internals.roi_align_backward(gradient, rois, *arguments))

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *args, **kwargs: _missing(name)


def _geometry(options: dict[str, Any]) -> tuple[float, int, int]:
    if options["pool_mode"] != 1:
        _missing("roi_align with max pooling")
    return options["spatial_scale"], options["aligned_height"], options["aligned_width"]


def _sampling(options: dict[str, Any]) -> tuple[int, bool]:
    return options["sampling_ratio"], options["aligned"]


def _missing(name: str) -> NoReturn:
    raise InputError(f"the detector's config needs {name}: install mmcv 2.1 in place of mmcv-lite")


def install() -> None:
    """Call before mmdet is imported. A compiled mmcv is left alone."""
    try:
        import cv2  # noqa: F401
    except ImportError as error:
        raise OSError(
            f"OpenCV cannot be imported ({error}). On a server, end with its headless build: "
            "pip install --force-reinstall --no-deps opencv-python-headless"
        ) from error
    if _NAME not in sys.modules and importlib.util.find_spec(_NAME) is None:
        module = sys.modules[_NAME] = _Operations(_NAME)
        module.__spec__ = ModuleSpec(_NAME, None)
