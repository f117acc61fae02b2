# The paper's Table 6: the quality of 3 and of 10 pseudo annotations an image.
out: runs/study
data:
  images: data/coco/train2017
  annotations: data/coco/annotations/instances_train2017.json
label:
  device: cuda
  preset: authors
merge:
  known: voc
study:
  vary:
    merge.max_per_image: [3, 10]
