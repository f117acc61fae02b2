# The paper's Table 7: the method's parts, added one at a time.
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
  arms:
    mask-rcnn: {method: mask-rcnn}
    grid, unfiltered: {label.prior: grid, label.min_score: 0, label.min_stability: 0, label.max_overlap: 1}
    dino, unfiltered: {label.min_score: 0, label.max_overlap: 1}
    dino: {}
train:
  preset: mask-rcnn
  device: cuda
predict:
  device: cuda
