"""The second stage's parts, for MMDetection's `StandardRoIHead`."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_xyxy_to_cxcywh
from torch import Tensor, nn
from torch.nn import functional as F

from sos_ray.models.mmdet.small.backbone import STRIDES, conv_block
from sos_ray.models.mmdet.small.proposals import RARE, box_loss, fit_loss

_HIDDEN = 256


@MODELS.register_module()
class RegionSampler(nn.Module):
    """RoIAlign with one point a bin, on the level whose cells are as large as the bins.

    It reads whole rows of channels, which on a CPU is many times as fast as torchvision's.
    """

    num_inputs = len(STRIDES)

    def __init__(self, size: int, margin: float = 0) -> None:
        super().__init__()
        self.size, self.margin = size, margin

    def forward(self, levels: Sequence[Tensor], rois: Tensor) -> Tensor:
        """(n, channels, size, size). `rois`, (n, 5), end in x1, y1, x2 and y2 on the one image."""
        table = torch.cat([level[0].permute(1, 2, 0).flatten(0, 1) for level in levels])
        centres, sizes = bbox_xyxy_to_cxcywh(rois[:, 1:].detach()).split(2, 1)
        sizes = sizes * (1 + 2 * self.margin)
        bins = (sizes[:, 0] * sizes[:, 1]).sqrt() / self.size
        level = (bins / STRIDES[0]).clamp(1, 2 ** (len(STRIDES) - 1)).log2().round()
        shrink = 2 ** level[:, None]
        rows, columns = levels[0].shape[2:]
        # Each level has a quarter of the cells of the one before it.
        first = (rows * columns // 64) * ((256 - 256 / shrink**2) / 3).round().long()
        steps = (torch.arange(self.size, device=rois.device) + 0.5) / self.size - 0.5
        points = (centres[..., None] + sizes[..., None] * steps) / (STRIDES[0] * shrink[..., None])
        x, x_weights = _neighbours(points[:, 0] - 0.5, columns / shrink)
        y, y_weights = _neighbours(points[:, 1] - 0.5, rows / shrink)
        starts = first[..., None] + y * (columns / shrink).round().long()[..., None]
        indices = starts[:, :, None, :, None] + x[:, None, :, None, :]
        weights = y_weights[:, :, None, :, None] * x_weights[:, None, :, None, :]
        sampled = _mixed(table, indices.reshape(-1, 4), weights.reshape(-1, 4).to(table.dtype))
        return sampled.reshape(-1, self.size, self.size, table.shape[1]).permute(0, 3, 1, 2)


def _neighbours(points: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """(n, size, 2) each: the lines that `points` lie between, and their weights, 0 outside."""
    lines = points.floor()[..., None] + torch.arange(2, device=points.device)
    inside = lines.clamp(min=0).minimum(lengths[..., None].round() - 1)
    return inside.long(), (1 - (points[..., None] - lines).abs()) * (inside == lines)


def _mixed(table: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    if torch.jit.is_tracing():  # ONNX has no embedding bag, and would get a slow loop
        return (F.embedding(indices, table) * weights[..., None]).sum(1)
    return F.embedding_bag(indices, table, mode="sum", per_sample_weights=weights)


@MODELS.register_module()
class FitBoxHead(nn.Module):
    """Moves each box, and scores it for each class by the IoU that it expects."""

    def __init__(self, channels: int, num_classes: int, size: int, background: float = 1) -> None:
        super().__init__()
        self.background = background
        self.trunk = nn.Sequential(
            conv_block(channels, channels // 2),
            conv_block(channels // 2, channels // 2),
            nn.Flatten(),
            nn.Linear(channels // 2 * size * size, _HIDDEN),
            nn.ReLU(inplace=True),
        )
        self.fc_cls, self.fc_reg = nn.Linear(_HIDDEN, num_classes), nn.Linear(_HIDDEN, 4)
        for layer, bias in (self.fc_cls, RARE / 2), (self.fc_reg, 0):
            nn.init.normal_(layer.weight, std=0.003)
            nn.init.constant_(layer.bias, bias)

    def forward(self, regions: Tensor) -> tuple[Tensor, Tensor]:
        x = self.trunk(regions)
        return self.fc_cls(x), self.fc_reg(x)

    def moved(self, boxes: Tensor, deltas: Tensor) -> Tensor:
        centres, sizes = bbox_xyxy_to_cxcywh(boxes).split(2, 1)
        shifts, growth = 0.1 * deltas[:, :2], (0.2 * deltas[:, 2:]).clamp(max=2).exp()
        return bbox_cxcywh_to_xyxy(torch.cat([centres + sizes * shifts, sizes * growth], 1))

    def loss_and_target(
        self, cls_score: Tensor, bbox_pred: Tensor, sampling_results: list[Any], **_: Any
    ) -> dict[str, Any]:
        (sampled,) = sampling_results
        count = len(sampled.pos_priors)  # these come first
        boxes = self.moved(sampled.pos_priors, bbox_pred[:count])
        misfit, overlaps = box_loss(boxes, sampled.pos_gt_bboxes)
        fit = torch.zeros_like(cls_score)
        fit[:count].scatter_(1, sampled.pos_gt_labels[:, None], overlaps[:, None])
        losses = {
            "loss_cls": fit_loss(cls_score, fit, self.background).sum() / max(count, 1),
            "loss_bbox": 2 * misfit.sum() / max(count, 1),
        }
        return {"loss_bbox": losses}
