"""Large images as overlapping tiles, for `label`, `train` and `predict` alike."""
