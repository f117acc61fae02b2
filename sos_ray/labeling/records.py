"""What goes into labeling, and what comes out."""

import hashlib
from collections import Counter
from dataclasses import dataclass

import numpy as np
from PIL import Image

from sos_ray import masks
from sos_ray.formats import images
from sos_ray.labeling.sampling import Prompts


@dataclass(frozen=True)
class Prepared:
    """All that labeling needs of an image, whatever its size."""

    size: images.Size
    name: str | None  # within its pool, for the priors that look it up
    small: Image.Image  # at the segmenter's input size
    entropy: int  # from the pixels, so that a picture gets the same prompts under any name

    @staticmethod
    def of(image: Image.Image, name: str | None, long_side: int) -> "Prepared":
        small = images.fit(image, long_side)
        entropy = int.from_bytes(hashlib.sha256(small.tobytes()).digest())
        return Prepared(image.size, name, small, entropy)


@dataclass(frozen=True)
class Mask:
    rle: masks.Rle  # at the image's own size
    score: float  # from 0 to 1
    prompt: int | None = None  # an index into the prompts' points
    parent: int | None = None  # an index into the image's masks: the whole that this is a part of
    features: np.ndarray | None = None  # what ranking goes by

    def array(self) -> np.ndarray:
        """(height, width) bool."""
        return masks.decode(self.rle).astype(bool)


@dataclass(frozen=True)
class Labels:
    masks: list[Mask]  # in falling score
    prompts: Prompts
    dropped: Counter[str]  # how many masks each rule removed
