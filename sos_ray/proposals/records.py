"""What goes into labeling, and what comes out."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from sos_ray.formats import images
from sos_ray.proposals.sampling import Draws, Prompts
from sos_ray.table import Mask, MaskTable


@dataclass(frozen=True)
class Prepared:
    """All that labeling needs of an image, whatever its size."""

    size: images.Size
    name: str | None  # within its pool, for the priors that look it up
    small: Image.Image  # at the segmenter's input size
    pixel_seed: int  # from the pixels, so that a picture gets the same prompts under any name
    again: images.Again | None = None  # its full pixels, in case that it needs tiles
    draws: dict[int, Draws] = field(default_factory=dict, init=False)  # made ahead, by seed
    _resized: dict[images.Size, np.ndarray] = field(default_factory=dict, init=False)

    @staticmethod
    def of(
        image: Image.Image, name: str | None, long_side: int, again: images.Again | None = None
    ) -> "Prepared":
        small = images.fit(image, long_side)
        pixel_seed = int.from_bytes(hashlib.sha256(small.tobytes()).digest())
        return Prepared(image.size, name, small, pixel_seed, again)

    def pixels(self, size: images.Size) -> np.ndarray:
        """(height, width, 3) uint8. It is kept, so that asking early spares the model the wait."""
        if size not in self._resized:
            self._resized[size] = np.array(self.small.resize(size, Image.Resampling.BILINEAR))
        return self._resized[size]


@dataclass(frozen=True)
class Labels:
    table: MaskTable
    prompts: Prompts
    dropped: Counter[str]  # how many masks each rule removed

    @property
    def masks(self) -> list[Mask]:
        """In falling score."""
        return list(self.table)


@dataclass(frozen=True)
class Unfinished:
    """The rest of one image's labeling. It needs no model and no GPU, and may run in any thread."""

    finish: Callable[[], Labels]
    tile: int | None = None  # the side of the tiles that the picture calls for
