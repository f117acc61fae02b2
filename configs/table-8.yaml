# The paper's Table 8: the number of pseudo annotations.
out: runs/study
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
study:
  train: true
  vary:
    merge.max_per_image: [3, 5, 10, 20]
train:
  preset: mask-rcnn
  device: cuda
predict:
  device: cuda
