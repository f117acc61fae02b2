# Written by sos-ray export
train: images
val: images
names:
  0: "cup"
  1: "pseudo object"
