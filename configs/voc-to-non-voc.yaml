# The paper's Table 2.
out: runs/voc-to-non-voc
data:
  images: data/coco/train2017
  annotations: data/coco/annotations/instances_train2017.json
  test_images: data/coco/val2017
  truth: data/coco/annotations/instances_val2017.json
label:
  device: cuda
  preset: authors
merge:
  known: voc
evaluate:
  known: voc
train:
  preset: mask-rcnn
  device: cuda
predict:
  device: cuda
