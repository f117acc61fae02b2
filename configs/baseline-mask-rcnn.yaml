# Table 2's Mask R-CNN: trained on the known classes, with no pseudo annotations.
out: runs/baseline-mask-rcnn
method: mask-rcnn
data:
  images: data/coco/train2017
  annotations: data/coco/annotations/instances_train2017.json
  test_images: data/coco/val2017
  truth: data/coco/annotations/instances_val2017.json
merge:
  known: voc
evaluate:
  known: voc
train:
  preset: mask-rcnn
  device: cuda
predict:
  device: cuda
