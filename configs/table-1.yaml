# The paper's Table 1: the priors. DeepGaze's maps are made outside.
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
  priors: [grid, dist, spx, contour, vocus2, cam, unet, dino, gt]
  unet: {iterations: 20000}
  arms:
    deepgaze: {label.prior: deepgaze, label.prior_source: data/deepgaze/train2017}
train:
  preset: mask-rcnn
  device: cuda
predict:
  device: cuda
