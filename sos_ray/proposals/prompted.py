"""The SOS method: prior, prompts, SAM's masks, selection."""

from functools import partial
from itertools import zip_longest
from typing import Self

import numpy as np
import torch
from PIL import Image

from sos_ray.config import LabelSettings
from sos_ray.formats import images, weights
from sos_ray.formats.examples import Examples
from sos_ray.proposals import features, guide, selection
from sos_ray.proposals.candidates import Candidates
from sos_ray.proposals.priors import PRIORS, Prior, dinov2
from sos_ray.proposals.records import Labels, Prepared, Unfinished
from sos_ray.proposals.sam.checkpoint import load_sam
from sos_ray.proposals.sam.decoder import Scene
from sos_ray.proposals.sam.grid import SIDE
from sos_ray.proposals.sam.resident import ResidentSam
from sos_ray.proposals.sampling import SAMPLING_SIDE, Draws, Prompts
from sos_ray.proposals.search import ROUNDS, search_further
from sos_ray.store.features import NAMES
from sos_ray.table import MaskTable
from sos_ray.tiling import need


class Variant:
    """One way to prompt SAM and to choose among its masks."""

    def __init__(
        self,
        settings: LabelSettings,
        prior: Prior,
        dinov2_model: dinov2.Dinov2 | None,
        steering: guide.Guide | None = None,
    ) -> None:
        self.settings, self.prior, self.dinov2_model = settings, prior, dinov2_model
        self.guide = steering

    def prepare(self, image: Prepared) -> None:
        """Do early what the search would keep the model waiting for."""
        if self.guide:
            self.guide.prepare(image)
        if self.dinov2_model:
            self.dinov2_model.pixels(image)
            width, height = images.fitted(image.size, SAMPLING_SIDE)
            image.draws[self.settings.seed] = self._draws(image, (1 + ROUNDS) * width * height)

    def _draws(self, image: Prepared, ahead: int = 0) -> Draws:
        return Draws([self.settings.seed, image.pixel_seed], ahead)

    def prompts(self, image: Prepared) -> tuple[Prompts, Draws]:
        """The first prompts, and the random numbers for further ones."""
        draws = image.draws.pop(self.settings.seed, None) or self._draws(image)
        return self.prior(image, draws), draws

    @torch.inference_mode()
    def begin(self, sam: ResidentSam, batch: list[Prepared], scene: Scene) -> list[Unfinished]:
        patches = self.dinov2_model.patches(batch) if self.dinov2_model else []
        first, draws = zip(*map(self.prompts, batch), strict=True)
        found = [sam.no_candidates(image.size) for image in batch]
        segment = partial(sam.segment, scene, self.settings.selection, found)
        segment([prompts.points for prompts in first])
        if patches:
            search_further(batch, found, segment, patches, self.settings, list(draws))
        if self.guide:
            first = tuple(self.guide.prompts(batch))  # so its map is the one that is stored
            floors = {"min_score": min(self.settings.selection.min_score, guide.MIN_SCORE)}
            lenient = self.settings.selection.model_copy(update=floors)
            sam.segment(scene, lenient, found, [prompts.points for prompts in first])
        return [self._leave_device(*each) for each in zip_longest(batch, found, first, patches)]

    def _leave_device(
        self, image: Prepared, found: Candidates, first: Prompts, patches: dinov2.Patches | None
    ) -> Unfinished:
        """Enlarge and measure the masks that may be kept. What is returned holds no tensor."""
        prompts, dropped = Prompts(found.points, first.prior), found.dropped
        table = partial(MaskTable.of, image.name, image.size, "sam")
        if patches:
            table = partial(table, feature_names=NAMES, features=features.NONE)
        if not len(found):
            nothing = Labels(table([], [], prompts=np.zeros(0, int)), prompts, dropped)
            return Unfinished(lambda: nothing)
        scores, slots, shared = np.array(found.scores), np.array(found.slots), found.shared_areas()
        max_overlap = self.settings.selection.max_overlap
        listed = selection.shortlist(found.scores, shared, max_overlap)
        dropped["duplicate"] += len(found) - len(listed)
        outlines = found.enlarged(logits := found.take(listed))
        measures = patches and features.measure(found.picture(logits), patches)

        def finish() -> Labels:
            rles = outlines.rles()
            kept = selection.distinct(rles, max_overlap, dropped, shared[listed][:, listed])
            chosen = listed[kept]
            columns = {"prompts": slots[chosen] // 3}
            if measures:
                answers = features.Answers(prompts.points, scores, slots, shared)
                columns["features"] = features.describe(answers, chosen, measures.take(kept))
            rles = [rles[index] for index in kept]
            return Labels(table(rles, scores[chosen].clip(max=1), **columns), prompts, dropped)

        if not need.may_gain(max(image.size)):
            return Unfinished(finish)
        lengths = np.sqrt(np.diag(shared)[listed] * found.pixel_share)
        return Unfinished(
            finish, need.side_after_first_pass(lengths, patches.variety if patches else 0)
        )


class Prompted:
    def __init__(self, sam: ResidentSam, variants: list[Variant]) -> None:
        self.sam, self.variants, self.precision = sam, variants, sam.precision

    @classmethod
    def load(
        cls, variants: list[LabelSettings], device: torch.device, examples: list[Examples | None]
    ) -> Self:
        name = variants[0].sam.weights
        sam = ResidentSam(
            load_sam(weights.fetch(name)), weights.identity(name), variants[0], device
        )
        return cls(sam, [*map(partial(_variant, device), variants, examples)])

    def prepare(
        self, image: Image.Image, name: str | None = None, again: images.Again | None = None
    ) -> Prepared:
        self.sam.pixels(prepared := Prepared.of(image, name, SIDE, again))
        for variant in self.variants:
            variant.prepare(prepared)
        return prepared

    def begin(self, batch: list[Prepared]) -> list[list[Unfinished]]:
        scene = self.sam.scene(batch)
        by_variant = [variant.begin(self.sam, batch, scene) for variant in self.variants]
        return list(map(list, zip(*by_variant, strict=True)))

    def for_tiles(self, index: int, side: int) -> "Prompted":
        """One variant alone. Its examples are seen in tiles too, and so at the same scale."""
        whole = self.variants[index]
        steering = whole.guide and whole.guide.for_tiles(side)
        tiled = Variant(whole.settings, whole.prior, whole.dinov2_model, steering)
        return Prompted(self.sam, [tiled])


def _variant(device: torch.device, settings: LabelSettings, examples: Examples | None) -> Variant:
    prior = PRIORS[settings.prior.name](settings, device)
    model = dinov2.shared(settings, device) if settings.ranking.enabled else None
    steering = guide.Guide(examples, dinov2.shared(settings, device)) if examples else None
    return Variant(settings, prior, model, steering)
