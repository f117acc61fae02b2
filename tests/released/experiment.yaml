out: experiment
data: {images: photos, annotations: mine.json, test_images: photos, truth: mine.json}
label: {preset: fast, precision: fp32}
train: {iterations: 20, batch_size: 2, short_side: 96, mmdet_config: tiny.py, mixed_precision: false}
predict: {max_detections: 3}
