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

from sos_ray.models.examples import LEAST_SEEN, Instance
from sos_ray.models.mmdet.samples import targets
from sos_ray.models.mmdet.small.backbone import STRIDES
from sos_ray.models.mmdet.small.graph import input_pixels

_SIZE_JITTER = 0.2  # of the logarithm, either way
_SHAPE_JITTER = 0.08
_WINDOWS_TRIED = 3  # for one that holds an object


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


def flipped(sample: dict[str, Any]) -> dict[str, Any]:
    """Its objects, from right to left."""
    boxes = sample["boxes"].copy()
    boxes[:, [0, 2]] = 1 - boxes[:, [2, 0]]
    return sample | {"boxes": boxes, "masks": sample["masks"].flip()}


def halved(sample: dict[str, Any], image: Tensor) -> tuple[dict[str, Any], Tensor]:
    sides = [max(2, round(side / 2 / STRIDES[-1])) * STRIDES[-1] for side in image.shape[2:]]
    image = F.interpolate(image, sides, mode="bilinear", antialias=True)
    return sample | {"masks": sample["masks"].resize(sides)}, image


def windowed(
    sample: dict[str, Any], image: Tensor, tokens: Tensor, side: float
) -> tuple[dict[str, Any], Tensor, Tensor]:
    """A random part, about `side` pixels each way, of an image that is larger.

    A step costs what its pixels do, and a part full of small objects teaches as much as the whole.
    """
    size, cells = np.array(image.shape[:1:-1]), np.array(tokens.shape[:1:-1])
    cell, boxes = size // cells, sample["boxes"] * np.tile(size, 2)
    if ((lengths := np.minimum(cells, side // cell).astype(int)) == cells).all():
        return sample, image, tokens
    for _ in range(_WINDOWS_TRIED):
        # Some are drawn past an edge and pushed back, or what lies there would seldom be seen.
        starts = torch.rand(2).numpy() * (cells - lengths / 2 + 1) - lengths / 4
        starts = starts.clip(0, cells - lengths).astype(int)
        corners = np.concatenate([starts * cell, (starts + lengths) * cell])
        moved = boxes - np.tile(corners[:2], 2)
        within = moved.clip(0, np.tile(lengths * cell, 2))
        shares = _areas(within) / _areas(moved).clip(1e-6)
        if ((shares >= LEAST_SEEN) & ~sample["crowds"]).any():
            break
    seen = shares > 0
    part = {
        "boxes": within[seen] / np.tile(lengths * cell, 2),
        "labels": sample["labels"][seen],
        "crowds": (sample["crowds"] | (shares < LEAST_SEEN))[seen],
        "masks": sample["masks"][seen].crop(corners),
    }
    (left, top, right, bottom), (x, y), (across, down) = corners, starts, lengths
    return part, image[..., top:bottom, left:right], tokens[..., y : y + down, x : x + across]


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(1)


def truth_for(sample: dict[str, Any], image: Tensor) -> DetDataSample:
    """The sample's objects, at the size of `image` and on its device."""
    (height, width), crowds = image.shape[2:], sample["crowds"]
    boxes, masks = sample["boxes"], sample["masks"][~crowds].resize((height, width))
    boxes = (boxes * (width, height, width, height)).astype(np.float32)
    objects, ignored, labels = (
        torch.from_numpy(each).to(image.device)
        for each in (boxes[~crowds], boxes[crowds], sample["labels"][~crowds])
    )
    truth = DetDataSample()
    truth.gt_instances = InstanceData(bboxes=objects, labels=labels, masks=masks)
    truth.ignored_instances = InstanceData(bboxes=ignored)
    return truth
