"""Other people's files: images, annotations, exports and pretrained weights."""
