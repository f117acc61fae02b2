"""Our images and examples, as MMDetection's pipelines take them."""

from functools import cached_property
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import Compose
from mmdet.structures.bbox import HorizontalBoxes
from mmdet.utils import register_all_modules
from mmengine.logging import MMLogger
from mmengine.utils import import_modules_from_strings
from PIL import Image

from sos_ray import masks
from sos_ray.models.examples import Instance
from sos_ray.models.mmdet.instances import BoxedMasks, Patch

_LOGGER = "sos_ray.mmdet"


def register(custom_imports: dict[str, Any] | None = None) -> None:
    """Make MMDetection's classes, and a training config's own, known in this process."""
    register_all_modules(init_default_scope=True)
    if not MMLogger.check_instance_created(_LOGGER):
        MMLogger.get_instance(_LOGGER, log_level="ERROR")  # or it lists every layer
    if custom_imports:
        import_modules_from_strings(**custom_imports)


class Transform:
    """A config's pipeline, less its loaders. It can be sent to another process."""

    def __init__(self, steps: list[dict[str, Any]], custom_imports: Any = None) -> None:
        self.steps, self.custom_imports = steps, custom_imports

    @cached_property
    def pipeline(self) -> Compose:
        register(self.custom_imports)
        return Compose(self.steps)

    def check(self) -> None:
        """Raise what building the pipeline raises. It is not kept, so this can be pickled."""
        register(self.custom_imports)
        Compose(self.steps)

    def __call__(self, image: Image.Image, instances: list[Instance] | None = None) -> Any:
        """`{"inputs", "data_samples"}`, or None where the pipeline rejects the example."""
        shape = image.height, image.width
        pixels = cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR)
        sample = {
            "img": pixels,
            "img_shape": shape,
            "ori_shape": shape,
            "img_id": 0,
            "img_path": "",
        }
        return self.pipeline(sample | ({} if instances is None else targets(instances, *shape)))


def targets(instances: list[Instance], height: int, width: int) -> dict[str, Any]:
    boxes = np.array([each.box for each in instances], np.float32).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    boxes = boxes.clip(0, np.array([width, height] * 2, np.float32))
    visible = (boxes[:, 2:] - boxes[:, :2]).min(1) > 0
    instances = [each for each, keep in zip(instances, visible, strict=True) if keep]
    patches = [
        Patch(*masks.decode_box(masks.to_rle(each.segmentation, height, width)))
        if each.segmentation
        else None
        for each in instances
    ]
    return {
        "gt_bboxes": HorizontalBoxes(boxes[visible]),
        "gt_bboxes_labels": np.array([each.label for each in instances], np.int64),
        "gt_ignore_flags": np.array([each.crowd for each in instances], bool),
        "gt_masks": BoxedMasks(patches, height, width),
    }
