"""Labeling images in memory."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from sos_ray import hardware, masks
from sos_ray.config import LabelSettings, MergeSettings
from sos_ray.formats import images
from sos_ray.formats.stored import StoredMasks
from sos_ray.labeling import choice
from sos_ray.labeling.ranking.ranker import Ranker
from sos_ray.labeling.records import Labels
from sos_ray.labeling.segmenters import SEGMENTERS, Segmenter


class Labeler:
    """Holds the models. `Labeler.load(sam="vit-b")("photo.jpg")` labels one image, without Ray."""

    def __init__(self, segmenter: Segmenter, settings: LabelSettings) -> None:
        self.segmenter, self.settings = segmenter, settings

    @classmethod
    def load(cls, **values: Any) -> Self:
        """`values` are the `label` settings."""
        settings = LabelSettings.of(values)
        device = hardware.choose_device(settings.device)
        return cls(SEGMENTERS[settings.segmenter]([settings], device), settings)

    def __call__(self, image: images.Source, name: str | None = None) -> Labels:
        """With ranking, the masks are the shipped ranker's choice, and the score its objectness.

        `name` is the image's in its pool, which the `gt` and `maps` priors need.
        """
        prepared = self.segmenter.prepare(images.from_source(image), name)
        ((labels,),) = self.segmenter.label([prepared])
        return self._ranked(labels, prepared.size) if self.settings.ranking else labels

    def _ranked(self, labels: Labels, size: images.Size) -> Labels:
        rles = [mask.rle for mask in labels.masks]
        found = StoredMasks(
            size,
            [rle["counts"] for rle in rles],
            np.array([mask.score for mask in labels.masks]),
            masks.areas(rles),
            masks.boxes(rles),
            np.array([mask.features for mask in labels.masks]),
        )
        run = dict(self.settings)
        rules = choice.Rules.of(MergeSettings(), run)
        chosen = choice.choose(found, [], rules, Ranker.shipped(run), labels.dropped)
        best = [replace(labels.masks[index], score=score) for index, score in chosen.items()]
        return replace(labels, masks=best)
