# A growing pool: label what is new, merge, and train again if the labels changed.
out: s3://my-bucket/sos-ray
data:
  images: s3://my-bucket/images
  annotations: s3://my-bucket/annotations.json
