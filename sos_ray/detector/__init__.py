"""MMDetection's Mask R-CNN. No other package imports mmdet, mmengine or mmcv."""

from sos_ray.detector import ops

ops.install()
