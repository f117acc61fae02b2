"""Random training crops, at every scale that labeling will use."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image, ImageEnhance

from sos_ray import masks
from sos_ray.compute.tensors import normalised
from sos_ray.models.examples import Instance

UNANNOTATED = 0
UNCERTAIN = -1  # a crowd, or a box without a mask

_MOST_ENLARGED = 2.5
_LONGEST = 3000


@dataclass(frozen=True)
class Crops:
    side: int

    def __call__(self, image: Image.Image, instances: list[Instance]) -> dict[str, Any]:
        """`inputs` (3, side, side), and `entities` (side, side): 1 and up, or one of the constants.

        Random numbers come from NumPy's global generator, which the loader seeds for each sample.
        """
        random, side, longest = np.random, self.side, max(image.size)
        most = max(side, min(_LONGEST, longest * _MOST_ENLARGED))
        extent = longest * side / np.exp(random.uniform(np.log(side), np.log(most)))
        width, height = (max(1, min(length, round(extent))) for length in image.size)
        left, top = (
            random.randint(image.width - width + 1),
            random.randint(image.height - height + 1),
        )
        crop = image.crop((left, top, left + width, top + height))
        for change in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            crop = change(crop).enhance(np.exp(random.uniform(-0.4, 0.4)))
        entities = _entities(instances, image.size)[top : top + height, left : left + width]
        entities = cv2.resize(entities, (side, side), interpolation=cv2.INTER_NEAREST_EXACT)
        flips = [axis for axis in (-1, -2) if random.random() < 0.5]
        return {
            "inputs": normalised(crop, (side, side), torch.device("cpu"))[0].flip(flips),
            "entities": torch.from_numpy(entities).long().flip(flips),
        }


def _entities(instances: list[Instance], size: tuple[int, int]) -> np.ndarray:
    """(height, width) int32. Where objects overlap, the smaller lies on top."""
    width, height = size
    entities = np.full((height, width), UNANNOTATED, np.int32)
    ordered = sorted(instances, key=lambda each: (not each.crowd, -each.box[2] * each.box[3]))
    for number, each in enumerate(ordered, 1):
        shape = each.segmentation or masks.rectangle(each.box)
        left, top, pixels = masks.decode_box(masks.to_rle(shape, height, width))
        window = entities[top : top + pixels.shape[0], left : left + pixels.shape[1]]
        window[pixels > 0] = number if each.segmentation and not each.crowd else UNCERTAIN
    return entities
