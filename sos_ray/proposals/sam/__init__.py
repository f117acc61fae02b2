"""Segment Anything, on `segment_anything`'s modules with forward passes of our own."""
