"""The small detector's prediction."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from sos_ray.compute.tensors import standardised_tensor
from sos_ray.models.mmdet.graph import Graph, Resize, size_of
from sos_ray.models.mmdet.small.backbone import STRIDES, FrozenDinov2
from sos_ray.models.mmdet.small.regions import FitBoxHead


def input_size(size: Tensor, scale: Sequence[int]) -> Tensor:
    """(2,): the sides at which the network sees a picture. It is stretched, and never padded."""
    factor = torch.minimum(max(scale) / size.max(), min(scale) / size.min())
    # Just under a half, so that no common size is a tie which rounding errors would decide.
    return (size * factor / STRIDES[-1] + 0.499).long().clamp(min=1) * STRIDES[-1]


def input_pixels(image: Image.Image, scale: Sequence[int]) -> np.ndarray:
    """As `SmallGraph.resized`."""
    width, height = input_size(torch.tensor(image.size), scale).tolist()
    return np.array(image.resize((width, height), Image.Resampling.BILINEAR))


class SmallGraph(Graph):
    @staticmethod
    def fits(model: Any) -> bool:
        return isinstance(model.backbone, FrozenDinov2)

    def resized(self, image: Tensor) -> Tensor:
        return Resize.apply(image, input_size(size_of(image), self.scale))

    def candidates(self, pixels: Tensor) -> tuple[Sequence[Tensor], Tensor, Tensor]:
        first, second = self.model.rpn_head, self.model.roi_head
        head: FitBoxHead = second.bbox_head
        levels = self.model.extract_feat(standardised_tensor(pixels))
        logits, boxes, _ = first.cells(levels)
        # A user who asks for more detections needs more proposals.
        boxes = first.choose(logits, boxes, max(250, 2 * self.rules.max_per_img), 0.7)
        logits, deltas = head(second.bbox_roi_extractor(levels, F.pad(boxes, (1, 0))))
        scores = logits.sigmoid()
        return levels, head.moved(boxes, deltas)[:, None].expand(-1, scores.shape[1], -1), scores

    def mask_regions(self, levels: Sequence[Tensor], boxes: Tensor) -> Tensor:
        return self.model.roi_head.mask_roi_extractor(levels, F.pad(boxes, (1, 0)))

    def rescored(self, scores: Tensor, shapes: Tensor) -> Tensor:
        """A vague mask is seldom a right one."""
        inside = (shapes > 0.5).to(shapes.dtype)
        return scores * (shapes * inside).sum((1, 2)) / inside.sum((1, 2)).clamp(min=1)
