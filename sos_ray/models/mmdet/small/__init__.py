"""The `dinov2` preset, as a `Trainable`: a Mask R-CNN with light heads on a frozen DINOv2."""

from typing import TYPE_CHECKING, Any

from sos_ray.config import TrainSettings
from sos_ray.formats import weights
from sos_ray.models.trainable import Facts, NetworkConfig, Trainee

if TYPE_CHECKING:
    import torch

_BLOCKS = 5, 8, 11
_CHANNELS = 96
_RATE = 2e-3  # for one image a step
_LEAST_WINDOW = 448  # pixels: see `samples.windowed`
_OBJECTS_A_WINDOW = 2  # large ones, side by side
# Pseudo annotations leave many objects as background, which therefore counts for less. Unnamed ones
# miss nearly all small objects, so some images are halved, and some channels of tokens dropped.
_UNSURE_BACKGROUND, _HALVED, _DROPOUT = 0.3, 0.3, 0.15
_EPOCHS_FOR_BOTH_WAYS = 10  # with fewer, a second set of tokens costs more than flipping gains


def _model(facts: Facts) -> dict[str, Any]:
    mask_head = {
        "type": "FCNMaskHead",
        "num_convs": 3,
        "in_channels": _CHANNELS,
        "conv_out_channels": 48,
        "norm_cfg": {"type": "GN", "num_groups": 6},
        "num_classes": 1,
        "class_agnostic": True,
    }
    head = {"channels": _CHANNELS, "background": _UNSURE_BACKGROUND if facts.has_pseudo else 1}
    box_head = {"type": "FitBoxHead", "size": 7} | head
    thresholds = dict.fromkeys(("pos_iou_thr", "neg_iou_thr", "ignore_iof_thr"), 0.5)
    return {
        "type": "MaskRCNN",
        "backbone": {"type": "FrozenDinov2", "blocks": _BLOCKS, "cell": 16},
        "neck": {"type": "TokenPyramid", "blocks": len(_BLOCKS), "channels": _CHANNELS},
        "rpn_head": {"type": "DenseProposals"} | head,
        "roi_head": {
            "type": "StandardRoIHead",
            "bbox_roi_extractor": {"type": "RegionSampler", "size": 7, "margin": 0.15},
            "bbox_head": box_head | {"num_classes": max(1, facts.classes)},
            "mask_roi_extractor": {"type": "RegionSampler", "size": 14},
            "mask_head": mask_head,
        },
        "train_cfg": {
            "rpn": {},
            "rpn_proposal": {"most": 200, "max_overlap": 0.8},
            "rcnn": {
                "assigner": {"type": "MaxIoUAssigner", "match_low_quality": False} | thresholds,
                "sampler": {"type": "RandomSampler", "num": 64, "pos_fraction": 0.5},
                "mask_size": 28,
            },
        },
        "test_cfg": {
            "rpn": {},
            "rcnn": {
                "score_thr": 0.05,
                "nms": {"iou_threshold": 0.6},
                "max_per_img": min(max(100, facts.most_objects * 5 // 4), 1000),
            },
        },
    }


def config_for(settings: TrainSettings, facts: Facts) -> NetworkConfig:
    scale, views = settings.scales()[0], settings.steps * settings.batch_size
    both_ways = views >= _EPOCHS_FOR_BOTH_WAYS * facts.images
    return {
        "model": _model(facts),
        "test_pipeline": [{"type": "Resize", "scale": scale, "keep_ratio": True}],
        "backbone": weights.absolute(str(settings.backbone)),
        "base_batch": settings.batch_size,
        "lr": _RATE * settings.batch_size**0.5,
        "cache_bytes": settings.cache_gb * 0.75e9,  # the rest is for the samples
        "window": max(_LEAST_WINDOW, _OBJECTS_A_WINDOW * facts.large_object * min(scale)),
        "halved": _HALVED * facts.has_unnamed,
        "dropout": _DROPOUT * facts.has_unnamed,
        "both_ways": both_ways,
        "views": min((1 + both_ways) * (1 + facts.has_unnamed) * facts.images, views),
    }


def build(config: NetworkConfig, device: "torch.device", half: "torch.dtype | None") -> Trainee:
    from sos_ray.models.mmdet.small.training import SmallTrainee

    return SmallTrainee(config, device, half)
