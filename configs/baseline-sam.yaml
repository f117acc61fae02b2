# Table 2's SAM: a grid of prompts on the test images, with no training.
out: runs/baseline-sam
method: sam
data:
  test_images: data/coco/val2017
  truth: data/coco/annotations/instances_val2017.json
label:
  device: cuda
  preset: grid
evaluate:
  known: voc
