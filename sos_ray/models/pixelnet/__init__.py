"""A small network with outputs for each pixel. The U-Net prior and bottom-up labeling share it."""
