"""The first stage: each cell of the pyramid proposes one box, and says how well it fits.

Every cell is taught in every step, which on few images learns much faster than sampled anchors.
"""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import generalized_box_iou_loss, nms

from sos_ray.models.mmdet.graph import best
from sos_ray.models.mmdet.small.backbone import STRIDES, conv_block

RARE = -4.0  # the logit at which scores begin: nearly every place is background
_USUAL_SIZE = 5  # of an object on its level, in cells
_CELLS_AN_OBJECT = 9


def fit_loss(logits: Tensor, fit: Tensor, background: float) -> Tensor:
    """The quality focal loss of Li et al., 2020: the target is an IoU, or 0 for background.

    `background` is the weight of those.
    """
    wrong = F.binary_cross_entropy_with_logits(logits, fit, reduction="none")
    return wrong * (logits.sigmoid() - fit) ** 2 * (background + (1 - background) * (fit > 0))


def box_loss(boxes: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """For pairs of boxes, (n,) each: one less their generalised IoU, and their plain IoU."""
    loss = generalized_box_iou_loss(boxes, truth)  # MMDetection's has no gradient for no boxes
    return loss, bbox_overlaps(boxes.detach(), truth, is_aligned=True)


@MODELS.register_module()
class DenseProposals(nn.Module):
    """Takes the place of MMDetection's `RPNHead`, for one image at a time."""

    def __init__(self, channels: int, background: float = 1, **_: Any) -> None:
        super().__init__()
        self.background = background
        self.tower = conv_block(channels, channels)
        self.out = nn.Conv2d(channels, 5, 3, padding=1)
        nn.init.normal_(self.out.weight, std=0.003)
        self.out.bias = nn.Parameter(torch.tensor([RARE, 0, 0, 0, 0]))

    def forward(self, levels: Sequence[Tensor]) -> list[Tensor]:
        return [self.out(self.tower(level)) for level in levels[1:]]

    def cells(self, levels: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Of all cells: logits (n,), boxes (n, 4), and their own x, y and stride (n, 3)."""
        outputs, places = self(levels), []
        for out, stride in zip(outputs, STRIDES[1:], strict=True):
            rows, columns = (torch.arange(side, device=out.device) + 0.5 for side in out.shape[2:])
            y, x = torch.meshgrid(rows, columns, indexing="ij")
            places.append(stride * torch.stack([x, y, torch.ones_like(x)], 2).flatten(0, 1))
        out = torch.cat([each[0].flatten(1) for each in outputs], 1).transpose(0, 1)
        cells = torch.cat(places)
        centres = cells[:, :2] + out[:, 1:3] * cells[:, 2:]
        sizes = out[:, 3:].clamp(max=4).exp() * _USUAL_SIZE * cells[:, 2:]
        return out[:, 0], bbox_cxcywh_to_xyxy(torch.cat([centres, sizes], 1)), cells

    def choose(self, logits: Tensor, boxes: Tensor, most: int, max_overlap: float) -> Tensor:
        """The best boxes that are distinct."""
        some = best(logits, 5 * most)
        return boxes[some[nms(boxes[some], logits[some].sigmoid(), max_overlap)[:most]]]

    def loss_and_predict(
        self, levels: Sequence[Tensor], samples: list[Any], proposal_cfg: Any
    ) -> tuple[dict[str, Tensor], list[InstanceData]]:
        (sample,), (logits, boxes, cells) = samples, self.cells(levels)
        truth = sample.gt_instances.bboxes
        taught, owners = _assign(cells, truth)
        misfit, overlaps = box_loss(boxes[taught], truth[owners])
        fit = torch.zeros_like(logits).index_put((taught,), overlaps)
        counted = ~_within(cells, sample.ignored_instances.bboxes).any(0) | (fit > 0)
        count = max(len(taught), 1)
        losses = {
            "loss_rpn_cls": (fit_loss(logits, fit, self.background) * counted).sum() / count,
            "loss_rpn_bbox": misfit.sum() / count,
        }
        proposed = self.choose(logits.detach(), boxes.detach(), **proposal_cfg)
        return losses, [InstanceData(bboxes=proposed)]


def _within(cells: Tensor, boxes: Tensor) -> Tensor:
    """(boxes, cells): whether the cell's centre lies in the box."""
    return ((cells[:, :2] > boxes[:, None, :2]) & (cells[:, :2] < boxes[:, None, 2:])).all(2)


def _assign(cells: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """The cells that are taught an object, and the index of each one's.

    An object takes the cells near its centre, on the levels that suit its size.
    """
    if not len(truth):
        return (torch.zeros(0, dtype=torch.long, device=cells.device),) * 2
    (x, y, stride), (left, top, right, bottom) = cells.unbind(1), truth[:, None].unbind(2)
    width, height = (right - left).clamp(min=4), (bottom - top).clamp(min=4)
    own_stride = ((width * height).sqrt() / _USUAL_SIZE).clamp(STRIDES[1], STRIDES[-1])
    distance = ((x - (left + right) / 2) / width) ** 2 + ((y - (top + bottom) / 2) / height) ** 2
    distance += 0.1 * (stride.log2() - own_stride.log2()) ** 2
    nearest = distance.topk(min(_CELLS_AN_OBJECT, len(cells)), largest=False).values
    near = distance <= nearest[:, -1:].minimum(nearest[:, :1] + 0.2)
    least, owners = distance.where(near, torch.inf).min(0)
    taught = least.isfinite().nonzero()[:, 0]
    return taught, owners[taught]
