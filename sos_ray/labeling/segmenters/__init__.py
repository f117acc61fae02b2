"""Segmenters turn an image and points into scored masks."""
