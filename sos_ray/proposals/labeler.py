"""Labeling images in memory."""

from dataclasses import replace
from typing import Any, Self

from PIL import Image

from sos_ray.compute import hardware
from sos_ray.config import LabelSettings, MergeSettings
from sos_ray.curation import choice, learning, naming
from sos_ray.curation.ranker import Ranker
from sos_ray.errors import ImageError, InputError
from sos_ray.formats import annotations, images, pool, weights
from sos_ray.formats.classes import keep_known
from sos_ray.formats.examples import Examples
from sos_ray.proposals.proposer import Proposer
from sos_ray.proposals.records import Labels
from sos_ray.storage import Location, Place


class Labeler:
    """Holds the models. `Labeler.load(sam="vit-b")("photo.jpg")` labels one image, without Ray."""

    def __init__(
        self,
        settings: LabelSettings,
        examples: Examples | None = None,
        merge: MergeSettings | None = None,
    ) -> None:
        self.settings, self.merge = settings, merge or MergeSettings()
        self.rules = choice.Rules.of(self.merge, settings.values())
        if self.merge.find != "objects" and not (examples and settings.appearance):
            raise InputError(f"find {self.merge.find} needs examples, and appearance vectors")
        device = hardware.choose_device(settings.device)
        self.proposer = Proposer.load([settings], device, [examples])
        self.segmenter, self.ranker = self.proposer.segmenter, None
        if settings.ranking.enabled:
            dinov2 = weights.identity(settings.backbones.dinov2)
            self.ranker = Ranker.shipped(weights.is_sam2(settings.sam.weights), dinov2=dinov2)
        self.learned = self._learn(examples) if examples and self.merge.find != "objects" else None

    @classmethod
    def load(
        cls,
        *,
        images: Place | None = None,
        find: str | None = None,
        finished: bool = True,
        **values: Any,
    ) -> Self:
        """`values` are the `label` settings. With `examples`, it finds their classes.

        `images` is the folder of the examples' images, unless they lie with their annotations.
        `find` and `finished` are as for `merge`.
        """
        settings, examples = LabelSettings.of(values), None
        find = find or ("classes" if settings.examples else "objects")
        merge = MergeSettings.of({"find": find, "finished": finished})
        if settings.examples:
            source = Location.of(settings.examples)
            dataset = keep_known(annotations.read(source), settings.examples_known)
            folder = images or (source if source.is_folder() else source.parent)
            examples = Examples.find(dataset, pool.image_folder(folder))
        return cls(settings, examples, merge)

    def _candidates(self, picture: Image.Image, name: str | None) -> Labels:
        return self.proposer.label([self.proposer.prepare(picture, name)])[0][0]

    def _learn(self, examples: Examples) -> learning.Learned:
        pairs = []
        for each in examples.chosen:
            try:
                picture = images.read(examples.folder / each.name, each.size)
            except ImageError:  # the guide has named it
                continue
            pairs.append((each, self._candidates(picture, each.name).table))
        return learning.learn(pairs, self.rules.max_overlap, self.merge.finished)

    def __call__(self, image: images.Source, name: str | None = None) -> Labels:
        """With ranking, the masks are the shipped ranker's choice, and the score its objectness.

        A mask that has a class has the confidence in that as its score. `name` is the image's in
        its pool, which the masks' ids and some priors go by.
        """
        labels = self._candidates(images.from_source(image), name)
        found, rules, dropped = labels.table, self.rules, labels.dropped
        ranking = choice.Ranking(self.ranker)
        if self.learned:
            namer = self.learned.namer
            kept = namer.choose(found, namer.guess(found), rules, dropped)
            if self.merge.find == "both":
                kept = naming.with_unnamed(kept, found, [], rules, ranking, dropped)
        elif self.ranker:
            kept = choice.choose(found, [], rules, ranking, dropped)
        else:
            kept = choice.cleaned(found, rules)
        return replace(labels, table=kept)
