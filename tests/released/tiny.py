_base_ = "mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py"
model = {
    "backbone": {"depth": 18, "base_channels": 4, "frozen_stages": -1, "init_cfg": None},
    "neck": {"in_channels": [4, 8, 16, 32], "out_channels": 8},
    "rpn_head": {"in_channels": 8, "feat_channels": 8},
    "roi_head": {
        "bbox_roi_extractor": {"out_channels": 8},
        "bbox_head": {"in_channels": 8, "fc_out_channels": 16},
        "mask_roi_extractor": {"out_channels": 8},
        "mask_head": {"in_channels": 8, "conv_out_channels": 8, "num_convs": 1},
    },
}
