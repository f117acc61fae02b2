"""An MMDetection config for two cores: the stock model, with a quarter of the RoIs in training."""

_base_ = "mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py"

model = {
    # Images a third as large have objects a third as large.
    "rpn_head": {"anchor_generator": {"scales": [4]}},
    "train_cfg": {
        "rpn_proposal": {"nms_pre": 500, "max_per_img": 300},
        "rcnn": {"sampler": {"num": 96}},
    },
    "test_cfg": {"rpn": {"nms_pre": 500, "max_per_img": 300}},
}
optim_wrapper = {
    "optimizer": {"_delete_": True, "type": "AdamW", "lr": 1.6e-3, "weight_decay": 0.05},
    "clip_grad": {"max_norm": 10},
}
