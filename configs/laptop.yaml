# A run on your own images, without a GPU. Add data.annotations if you have any.
out: runs/laptop
data:
  images: data/images
label:
  preset: fast
train:
  preset: dinov2
