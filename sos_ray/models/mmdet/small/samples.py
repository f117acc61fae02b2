"""The small detector's training samples, and how each is varied from step to step."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from sos_ray.models.examples import Instance
from sos_ray.models.mmdet.samples import targets
from sos_ray.models.mmdet.small.backbone import STRIDES
from sos_ray.models.mmdet.small.graph import input_pixels

_SIZE_JITTER = 0.2  # of the logarithm, either way
_SHAPE_JITTER = 0.08


@dataclass(frozen=True)
class Shrink:
    """A `Transform` that draws nothing at random, so that its samples can be kept."""

    scale: Sequence[int]

    def __call__(self, image: Image.Image, instances: list[Instance]) -> dict[str, Any]:
        pixels, truth = input_pixels(image, self.scale), targets(instances, *image.size[::-1])
        return {
            "pixels": pixels,
            "digest": hashlib.sha256(pixels.data).hexdigest() + str(pixels.shape),
            "bytes": 2 * pixels.nbytes,  # the masks take about as much
            "boxes": truth["gt_bboxes"].tensor.numpy() / (image.size * 2),
            "labels": truth["gt_bboxes_labels"],
            "crowds": truth["gt_ignore_flags"],
            "masks": truth["gt_masks"].resize(pixels.shape[:2]),
        }


def jittered(image: Tensor) -> Tensor:
    """At a slightly other size. Its tokens need not be computed again: see `TokenPyramid`."""
    both, *own = (2 * torch.rand(3) - 1).tolist()
    factors = np.exp(_SIZE_JITTER * both + _SHAPE_JITTER * np.array(own))
    sides = (factors * image.shape[2:] / STRIDES[-1]).round().astype(int).clip(2) * STRIDES[-1]
    return F.interpolate(image, sides.tolist(), mode="bilinear")


def truth_for(sample: dict[str, Any], flipped: bool, image: Tensor) -> DetDataSample:
    """The sample's objects, at the size of `image` and on its device."""
    (height, width), crowds = image.shape[2:], sample["crowds"]
    boxes, masks = sample["boxes"].copy(), sample["masks"][~crowds].resize((height, width))
    if flipped:
        boxes[:, [0, 2]], masks = 1 - boxes[:, [2, 0]], masks.flip()
    boxes = (boxes * (width, height, width, height)).astype(np.float32)
    objects, ignored, labels = (
        torch.from_numpy(each).to(image.device)
        for each in (boxes[~crowds], boxes[crowds], sample["labels"][~crowds])
    )
    truth = DetDataSample()
    truth.gt_instances = InstanceData(bboxes=objects, labels=labels, masks=masks)
    truth.ignored_instances = InstanceData(bboxes=ignored)
    return truth
