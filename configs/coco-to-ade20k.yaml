# The paper's Table 4. See docs/experiments.md for the truth file. The three coco-to-* experiments
# share one folder, and so their labels and their model.
out: runs/coco
data:
  images: data/coco/train2017
  annotations: data/coco/annotations/instances_train2017.json
  test_images: data/ADE20K_2021_17_01/images/ADE/validation
  truth: data/ADE20K_2021_17_01/truth.json
label:
  device: cuda
  preset: authors
train:
  preset: mask-rcnn
  device: cuda
predict:
  device: cuda
