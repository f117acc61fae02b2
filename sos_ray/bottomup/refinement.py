"""Refine any segmenter's masks into a tree of wholes and parts. See docs/bottom-up.md."""

from sos_ray.proposals.bottom_up.refinement import Segment, refine, walk

__all__ = ["Segment", "refine", "walk"]
