"""The SOS method on images in memory: prior, prompts, segments, selection."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image

from sos_ray import hardware, masks
from sos_ray.config import LabelSettings
from sos_ray.formats import images, weights
from sos_ray.labeling import selection
from sos_ray.labeling.priors import PRIORS, Prior
from sos_ray.labeling.sampling import Prompts
from sos_ray.labeling.segmenters.sam.checkpoint import load_sam
from sos_ray.labeling.segmenters.sam.segmenter import SamSegmenter


@dataclass(frozen=True)
class Mask:
    rle: masks.Rle  # at the image's own size
    score: float  # SAM's predicted IoU
    prompt: int  # an index into the prompts' points

    def array(self) -> np.ndarray:
        """(height, width) bool."""
        return masks.decode(self.rle).astype(bool)


@dataclass(frozen=True)
class Labels:
    masks: list[Mask]  # in falling score
    prompts: Prompts
    dropped: Counter[str]  # how many masks each rule removed


@dataclass(frozen=True)
class Prepared:
    """All that labeling needs of an image, whatever its size."""

    size: images.Size
    small: Image.Image  # at the segmenter's input size
    pixels: np.ndarray  # the same, (h, w, 3) uint8
    entropy: int  # from the pixels, so that a picture gets the same prompts under any name


class Labeler:
    """Holds the models. `Labeler.load(sam="vit-b")("photo.jpg")` labels one image, without Ray."""

    def __init__(self, prior: Prior, segmenter: SamSegmenter, settings: LabelSettings) -> None:
        self.prior, self.segmenter, self.settings = prior, segmenter, settings

    @classmethod
    def load(cls, **values: Any) -> Self:
        """`values` are the `label` settings."""
        settings = LabelSettings.of(values)
        device = hardware.choose_device(settings.device)
        digest = weights.identity(settings.sam)
        sam = load_sam(weights.fetch(settings.sam))
        prior = PRIORS[settings.prior](settings, device)
        return cls(prior, SamSegmenter(sam, digest, settings, device), settings)

    def __call__(self, image: images.Source) -> Labels:
        return self.label([self.prepare(images.from_source(image))])[0]

    def prepare(self, image: Image.Image) -> Prepared:
        """The part that needs no model. It may run in other threads, beside `label`."""
        small = images.fit(image, self.segmenter.side)
        pixels = np.array(small)
        return Prepared(image.size, small, pixels, int.from_bytes(hashlib.sha256(pixels).digest()))

    def prompts(self, image: Prepared) -> Prompts:
        return self.prior(image.small, np.random.default_rng([self.settings.seed, image.entropy]))

    def label(self, batch: list[Prepared]) -> list[Labels]:
        results = []
        embeddings = self.segmenter.embed([image.pixels for image in batch])
        for image, embedding in zip(batch, embeddings, strict=True):
            prompts = self.prompts(image)
            dropped: Counter[str] = Counter()
            found = self.segmenter.candidates(embedding, prompts.points, image.size, dropped)
            kept = selection.distinct(
                found.scores, found.coarse, found.enlarged, self.settings.max_overlap, dropped
            )
            chosen = [
                Mask(rle, float(found.scores[index]), int(found.slots[index]) // 3)
                for index, rle in kept.items()
            ]
            results.append(Labels(chosen, prompts, dropped))
        return results
