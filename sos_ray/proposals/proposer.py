"""A segmenter and DINOv2 together: images in, described masks out.

Labeling has three parts. Just `begin` needs the models, so that `prepare` before it and what is
`Unfinished` after it can run in other threads, beside another batch's `begin`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import torch
from PIL import Image

from sos_ray.config import LabelSettings
from sos_ray.formats import images
from sos_ray.formats.examples import Examples
from sos_ray.proposals.appearance import with_appearance
from sos_ray.proposals.priors import dinov2
from sos_ray.proposals.prompted import Prompted
from sos_ray.proposals.records import Labels, Prepared, Unfinished
from sos_ray.proposals.sam.grid import SIDE
from sos_ray.proposals.segmenters import SEGMENTERS, Segmenter
from sos_ray.proposals.tiles import Tiler
from sos_ray.table import MaskTable

Describe = Callable[[MaskTable], MaskTable]


class Describer:
    """Gives masks their appearance vectors."""

    def __init__(self, model: dinov2.Dinov2) -> None:
        self.model = model

    def begin(self, batch: list[Prepared]) -> list[Describe]:
        """For each image, what describes its masks on the host."""
        # So that every segmenter's vectors come from one picture.
        batch = [
            each
            if max(each.small.size) == SIDE
            else replace(each, small=images.fit(each.small, SIDE))
            for each in batch
        ]
        return [
            partial(with_appearance, each.features.cpu().numpy())
            for each in self.model.patches(batch)
        ]


class Proposer:
    """Labels in several ways from one encoding. They must agree in `LabelSettings.shared`."""

    def __init__(
        self,
        segmenter: Segmenter,
        describers: list[Describer | None],
        device: torch.device,
        tilers: dict[int, Tiler] | None = None,
    ) -> None:
        self.segmenter, self.describers, self.device = segmenter, describers, device
        self.tilers = tilers or {}  # by variant

    @staticmethod
    def load(
        variants: list[LabelSettings],
        device: torch.device,
        examples: list[Examples | None] | None = None,
    ) -> "Proposer":
        """`examples` steer the prompts, those of each variant."""
        examples = examples or [None] * len(variants)
        segmenter = SEGMENTERS[variants[0].segmenter](variants, device, examples)
        describers = [
            Describer(dinov2.shared(s, device)) if s.appearance else None for s in variants
        ]
        tilers = {
            index: _tiler(segmenter, index, describers[index], device)
            for index, each in enumerate(variants)
            if isinstance(segmenter, Prompted) and each.can_tile and each.tile != "off"
        }
        return Proposer(segmenter, describers, device, tilers)

    def prepare(
        self, image: Image.Image, name: str | None = None, again: images.Again | None = None
    ) -> Prepared:
        """Without `again`, the result holds on to `image`."""
        prepared = self.segmenter.prepare(image, name, again or (lambda: image))
        for describer in filter(None, self.describers):
            describer.model.pixels(prepared)
        return prepared

    def begin(self, batch: list[Prepared]) -> list[list[Unfinished]]:
        """For each image, each variant's labeling as far as it needs the models."""
        if self.device.type == "cpu" and len(batch) > 1:  # it gains more from its cache
            return [self.begin([image])[0] for image in batch]
        begun = self.segmenter.begin(batch)
        for index, describer in enumerate(self.describers):
            for variants, describe in zip(
                begun, describer.begin(batch) if describer else (), strict=False
            ):
                described = partial(_described, variants[index].finish, describe)
                variants[index] = replace(variants[index], finish=described)
        for image, variants in zip(batch, begun, strict=True):
            for index, tiler in self.tilers.items():
                if side := tiler.side(image, variants[index]):
                    variants[index] = tiler.begin(image, variants[index], side, len(batch))
        return begun

    def label(self, batch: list[Prepared]) -> list[list[Labels]]:
        """For each image, each variant's labels."""
        return [[each.finish() for each in variants] for variants in self.begin(batch)]


def _tiler(
    segmenter: Prompted, index: int, describer: Describer | None, device: torch.device
) -> Tiler:
    """Its tiles are labeled as images are, by that variant alone."""

    @cache
    def of_tiles(side: int) -> Proposer:
        return Proposer(segmenter.for_tiles(index, side), [describer], device)

    def label(tiles: list[Image.Image], name: str | None, side: int) -> list[Labels]:
        proposer = of_tiles(side)
        return [each for (each,) in proposer.label([proposer.prepare(t, name) for t in tiles])]

    variant = segmenter.variants[index]
    return Tiler(variant.settings, variant.guide, label)


def _described(finish: Callable[[], Labels], describe: Describe) -> Labels:
    labels = finish()
    return replace(labels, table=describe(labels.table))
