# A growing pool: label what is new, merge, and train again if the labels changed.
out: s3://my-bucket/sos-ray
data:
  images: s3://my-bucket/images
  annotations: s3://my-bucket/annotations.json
# `cuda` makes a cluster start its GPU nodes. For a machine without a GPU, take these out.
label:
  device: cuda
# To find your own classes in the new images, in place of unnamed objects:
# merge: {find: classes}
train:
  device: cuda
