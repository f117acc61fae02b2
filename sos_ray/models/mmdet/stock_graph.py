"""The prediction of MMDetection's own Mask R-CNN as a `Graph`, for ONNX."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import MaskRCNN, RPNHead, StandardRoIHead
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import roi_align

from sos_ray.models.mmdet.graph import Graph, Resize, best, clipped, distinct, size_of

MAX_SIDE = 2048
"""MMDetection holds all of an image's masks at full size, so a larger image is shrunk for it."""


class StockGraph(Graph):
    def __init__(self, model: Any, scale: Sequence[int]) -> None:
        super().__init__(model, scale)
        # The preprocessor takes BGR. Where it leaves blue shows the order that the network wants.
        blue = torch.tensor([255, 0, 0], dtype=torch.uint8).view(3, 1, 1)
        before = model.data_preprocessor
        seen = before({"inputs": [blue]})["inputs"][0, :, :1, :1] * before.std + before.mean
        self.wants_bgr = bool(seen.argmax() == 0)

    @staticmethod
    def fits(model: Any) -> bool:
        parts = model, getattr(model, "rpn_head", None), getattr(model, "roi_head", None)
        if tuple(map(type, parts)) != (MaskRCNN, RPNHead, StandardRoIHead):
            return False
        head, kinds = model.roi_head, ("SingleRoIExtractor",) * 2
        extractors = head.bbox_roi_extractor, getattr(head, "mask_roi_extractor", None)
        is_plain = model.test_cfg.rcnn.nms.type == "nms" and not head.with_shared_head
        return is_plain and tuple(type(each).__name__ for each in extractors) == kinds

    def resized(self, image: Tensor) -> Tensor:
        size = size_of(image)
        size = (size * (MAX_SIDE / size.max()).clamp(max=1) + 0.5).long().clamp(min=1)
        planes = Resize.apply(image, size)[None].permute(0, 3, 1, 2).float()
        factor = torch.minimum(max(self.scale) / size.max(), min(self.scale) / size.min())
        sides: Any = (size * factor + 0.5).long().clamp(min=1).unbind()
        return F.interpolate(planes, sides, mode="bilinear").round()[0].permute(1, 2, 0)

    def candidates(self, pixels: Tensor) -> tuple[Sequence[Tensor], Tensor, Tensor]:
        before, head = self.model.data_preprocessor, self.model.roi_head
        image, multiple = pixels.permute(2, 0, 1), before.pad_size_divisor
        image = (image.flip(0) if self.wants_bgr else image) - before.mean
        below, after = (multiple - 1 - (side - 1) % multiple for side in pixels.shape[:2])
        levels = self.model.extract_feat(F.pad(image / before.std, (0, after, 0, below))[None])
        proposals = self._proposals(levels, pixels)
        logits, deltas = head.bbox_head(_regions(head.bbox_roi_extractor, levels, proposals))
        scores = logits.softmax(1)[:, :-1]
        boxes = head.bbox_head.bbox_coder.decode(proposals, deltas).reshape(scores.shape[0], -1, 4)
        return levels, boxes.expand(-1, scores.shape[1], -1), scores

    def _proposals(self, levels: Sequence[Tensor], pixels: Tensor) -> Tensor:
        head, rules, parts = self.model.rpn_head, self.model.test_cfg.rpn, []
        anchors = head.prior_generator.grid_priors([x.shape[2:] for x in levels], device="cpu")
        for number, (logits, deltas) in enumerate(zip(*head(levels), strict=True)):
            scores = logits.permute(0, 2, 3, 1).flatten().sigmoid()
            some, deltas = best(scores, rules.nms_pre), deltas.permute(0, 2, 3, 1).reshape(-1, 4)
            boxes = clipped(head.bbox_coder.decode(anchors[number][some], deltas[some]), pixels)
            parts.append((boxes, scores[some], torch.full_like(some, number)))
        boxes, scores, groups = (torch.cat(each) for each in zip(*parts, strict=True))
        real = (boxes[:, 2:] - boxes[:, :2]).amin(1) > rules.min_bbox_size
        kept = distinct(boxes[real], scores[real], groups[real], rules.nms.iou_threshold)
        return boxes[real][kept[: rules.max_per_img]]

    def mask_regions(self, levels: Sequence[Tensor], boxes: Tensor) -> Tensor:
        return _regions(self.model.roi_head.mask_roi_extractor, levels, boxes)


def _regions(extractor: Any, levels: Sequence[Tensor], boxes: Tensor) -> Tensor:
    """As `SingleRoIExtractor`, with torchvision's RoIAlign."""
    rois, layers, parts, order = F.pad(boxes, (1, 0)), extractor.roi_layers, [], []
    homes = extractor.map_roi_levels(rois, len(layers))
    for number, layer in enumerate(layers):
        order.append(here := (homes == number).nonzero()[:, 0])
        rules = layer.output_size, layer.spatial_scale, layer.sampling_ratio, layer.aligned
        parts.append(roi_align(levels[number], rois[here], *rules))
    return torch.cat(parts)[torch.cat(order).argsort()]
