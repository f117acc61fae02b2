"""The SOS method: prior, prompts, SAM's masks, selection."""

from collections import Counter
from functools import partial
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sos_ray.config import LabelSettings
from sos_ray.formats import weights
from sos_ray.labeling import selection
from sos_ray.labeling.priors import PRIORS, Prior, dinov2
from sos_ray.labeling.ranking.search import search
from sos_ray.labeling.records import Labels, Mask, Prepared
from sos_ray.labeling.sampling import Prompts
from sos_ray.labeling.segmenters.sam.checkpoint import load_sam
from sos_ray.labeling.segmenters.sam.grid import SIDE
from sos_ray.labeling.segmenters.sam.resident import ResidentSam


class Arm:
    """One way to prompt SAM and to choose among its masks."""

    def __init__(
        self, settings: LabelSettings, prior: Prior, describer: dinov2.Dinov2 | None
    ) -> None:
        self.settings, self.prior, self.describer = settings, prior, describer

    def prompts(self, image: Prepared) -> tuple[Prompts, np.random.Generator]:
        rng = np.random.default_rng([self.settings.seed, image.entropy])
        return self.prior(image, rng), rng

    def label(self, sam: ResidentSam, image: Prepared, embedding: Tensor) -> Labels:
        dropped: Counter[str] = Counter()
        prompts, rng = self.prompts(image)
        segment = partial(sam.candidates, embedding, image.size, self.settings, dropped)
        if self.describer:
            patches = self.describer.patches(image)
            return search(segment, prompts, patches, self.settings, rng, dropped)
        found = segment(prompts.points)
        kept = selection.distinct(
            found.scores, found.coarse, found.enlarged, self.settings.max_overlap, dropped
        )
        chosen = [
            Mask(rle, min(1.0, float(found.scores[index])), int(found.slots[index]) // 3)
            for index, rle in kept.items()
        ]
        return Labels(chosen, prompts, dropped)


class Prompted:
    def __init__(self, sam: ResidentSam, arms: list[Arm]) -> None:
        self.sam, self.arms, self.precision = sam, arms, sam.precision

    @classmethod
    def load(cls, arms: list[LabelSettings], device: torch.device) -> Self:
        name = arms[0].sam
        sam = ResidentSam(load_sam(weights.fetch(name)), weights.identity(name), arms[0], device)
        return cls(sam, [_arm(settings, device) for settings in arms])

    def prepare(self, image: Image.Image, name: str | None = None) -> Prepared:
        return Prepared.of(image, name, SIDE)

    def label(self, batch: list[Prepared]) -> list[list[Labels]]:
        embeddings = self.sam.embed([image.small for image in batch])
        return [
            [arm.label(self.sam, image, embedding) for arm in self.arms]
            for image, embedding in zip(batch, embeddings, strict=True)
        ]


def _arm(settings: LabelSettings, device: torch.device) -> Arm:
    prior = PRIORS[settings.prior](settings, device)
    return Arm(settings, prior, dinov2.shared(settings, device) if settings.ranking else None)
