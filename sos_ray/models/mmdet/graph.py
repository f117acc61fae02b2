"""A detector's whole prediction as tensor operations, which ONNX can store.

Tracing keeps just what is done to tensors, so no size here passes through a Python number.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import nms

from sos_ray import masks

_MOST_CANDIDATES = 4000
_APART = 16384  # farther than any network's input is wide


class Detections(NamedTuple):
    """In falling score."""

    boxes: Tensor  # (n, 4): x1, y1, x2 and y2
    scores: Tensor  # (n,)
    labels: Tensor  # (n,): indices into the model's classes
    masks: Tensor  # (n, 28, 28): probabilities within each box


def best(scores: Tensor, most: int) -> Tensor:
    """The indices of the highest."""
    return scores.sort(descending=True).indices[:most]


def distinct(boxes: Tensor, scores: Tensor, groups: Tensor, max_overlap: float) -> Tensor:
    """In falling score, the indices of those that no better box of their group overlaps."""
    return nms(boxes + (groups * _APART)[:, None], scores, max_overlap)


def size_of(pixels: Tensor) -> Tensor:
    """(2,): the height and width."""
    return torch.stack([torch.as_tensor(side) for side in pixels.shape[:2]])


def clipped(boxes: Tensor, pixels: Tensor) -> Tensor:
    return boxes.clamp(min=0).minimum(size_of(pixels).flip(0).repeat(2).to(boxes))


class Resize(torch.autograd.Function):
    """Pillow's bilinear resizing of (height, width, 3) uint8, for which torch has no ONNX form."""

    @staticmethod
    def forward(_: Any, image: Tensor, size: Tensor) -> Tensor:
        planes = image[None].permute(0, 3, 1, 2)
        planes = F.interpolate(planes, size.tolist(), mode="bilinear", antialias=True)
        return planes[0].permute(1, 2, 0)

    @staticmethod
    def symbolic(g: Any, image: Any, size: Any) -> Any:
        def constant(*values: int) -> Any:
            return g.op("Constant", value_t=torch.tensor(values, dtype=torch.long))

        unused = g.op("Constant", value_t=torch.tensor([]))
        planes = g.op("Unsqueeze", g.op("Transpose", image, perm_i=(2, 0, 1)), constant(0))
        sizes = g.op("Concat", constant(1, 3), size, axis_i=0)
        rules = {"mode_s": "linear", "antialias_i": 1, "exclude_outside_i": 1}
        planes = g.op(
            "Squeeze", g.op("Resize", planes, unused, unused, sizes, **rules), constant(0)
        )
        pixels = g.op("Transpose", planes, perm_i=(1, 2, 0))
        return pixels.setType(image.type().with_sizes([None, None, 3]))


class Graph(nn.Module):
    """`scale` bounds the long and the short side of the network's input."""

    def __init__(self, model: Any, scale: Sequence[int]) -> None:
        super().__init__()
        self.model, self.scale, self.rules = model, scale, model.test_cfg.rcnn

    def resized(self, image: Tensor) -> Tensor:
        raise NotImplementedError

    def candidates(self, pixels: Tensor) -> tuple[Sequence[Tensor], Tensor, Tensor]:
        """The pyramid, and for each proposal and class a box (n, k, 4) and a score (n, k)."""
        raise NotImplementedError

    def mask_regions(self, levels: Sequence[Tensor], boxes: Tensor) -> Tensor:
        raise NotImplementedError

    def rescored(self, scores: Tensor, shapes: Tensor) -> Tensor:
        """The final scores, once the masks are known."""
        return scores

    def detect(self, pixels: Tensor) -> Detections:
        """For a `resized` image. The boxes are in its pixels."""
        levels, boxes, scores = self.candidates(pixels)
        labels = torch.arange(scores.shape[1], device=scores.device).expand_as(scores).flatten()
        boxes, scores = clipped(boxes.reshape(-1, 4), pixels), scores.flatten()
        some = best(scores, _MOST_CANDIDATES)
        some = some[distinct(boxes[some], scores[some], labels[some], self.rules.nms.iou_threshold)]
        some = some[: self.rules.max_per_img]
        kept = some[scores[some] > self.rules.score_thr]
        # One more, since not every layer takes an empty batch.
        asked, head = torch.cat([kept, some[:1]]), self.model.roi_head.mask_head
        logits = head(self.mask_regions(levels, boxes[asked]))
        own = torch.zeros_like(asked) if head.class_agnostic else labels[asked]
        shapes = logits[torch.arange(asked.shape[0], device=asked.device), own].sigmoid()
        scores = F.pad(self.rescored(scores[asked], shapes)[:-1], (0, 1), value=-1)
        order = best(scores, _MOST_CANDIDATES)
        order = order[scores[order] > self.rules.score_thr]
        return Detections(boxes[asked[order]], scores[order], labels[asked[order]], shapes[order])

    def forward(self, image: Tensor) -> Detections:
        """For (height, width, 3) uint8 RGB of any size."""
        found = self.detect(pixels := self.resized(image))
        growth = (size_of(image) / size_of(pixels)).flip(0).repeat(2)
        return found._replace(boxes=found.boxes * growth)


def pasted(mask: np.ndarray, box: Sequence[float], size: tuple[int, int]) -> masks.Rle:
    """One of `Detections.masks`, stretched over its box in an image of `size`."""
    firsts, weights = [], []
    for start, stop, length in zip(box[:2], box[2:], size, strict=True):
        firsts.append(first := min(int(start), length - 1))
        lines = np.arange(first, min(int(stop) + 1, length), dtype=np.float32)[:, None] + 0.5
        places = (lines - start) * (len(mask) / max(stop - start, 1e-6)) - 0.5
        weights.append((1 - np.abs(places - np.arange(len(mask), dtype=np.float32))).clip(0))
    inside = weights[0] @ mask.T @ weights[1].T >= 0.5
    return masks.encode_box(firsts[0], firsts[1], inside.T, size[1], size[0])
