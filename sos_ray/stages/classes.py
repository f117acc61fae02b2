"""The user's classes, learned from a run's annotated images, for `merge` and `report`."""

import logging
from collections import Counter
from dataclasses import asdict, dataclass, replace

import numpy as np

from sos_ray.config import MergeSettings
from sos_ray.curation import choice, learning, naming
from sos_ray.curation.advice import Advice
from sos_ray.errors import InputError
from sos_ray.formats import coco, examples
from sos_ray.stages import Summary
from sos_ray.store.run import Run
from sos_ray.store.shards import Head
from sos_ray.table import MaskTable

log = logging.getLogger(__name__)

_FEW_IMAGES = 3


@dataclass
class Classes:
    learned: learning.Learned
    advice: Advice
    annotated: set[str]  # the names of the images
    learned_from: int  # how many of them
    settings: MergeSettings
    titles: dict[int, str]  # of the categories, by id
    found: Counter[str]  # so far, by class

    @staticmethod
    def learn(
        run: Run,
        dataset: coco.Dataset,
        annotated: dict[str, int],
        labeled: dict[str, Head],
        settings: MergeSettings,
        rules: choice.Rules,
    ) -> "Classes":
        """`annotated` holds the id in `dataset` of each labeled image that a person annotated."""
        chosen = examples.sample(examples.examples_of(dataset, annotated), learning.MOST_IMAGES)
        if not chosen:
            raise InputError(
                f"no annotated image of {dataset.source} is labeled in {run.title}, so there is "
                "nothing to learn from. They must be in the folder that `label` is given"
            )
        # A copy of each, or it would keep all of its shard in memory.
        stored = run.shards.masks({each.name: labeled[each.name] for each in chosen})
        tables = {each.image: each.take(np.arange(len(each))) for each in stored}
        pairs = [(each, tables[each.name]) for each in chosen]
        learned = learning.learn(pairs, rules.max_overlap, settings.finished, settings.cut_off)
        titles = {category["id"]: str(category["name"]) for category in dataset.categories}
        advice = Advice(learned, (table for _, table in pairs))
        return Classes(learned, advice, set(annotated), len(chosen), settings, titles, Counter())

    def select(
        self,
        found: MaskTable,
        originals: list[coco.Annotation],
        rules: choice.Rules,
        dropped: Counter[str],
    ) -> MaskTable:
        """The objects of the classes that the image's originals lack, best first."""
        is_annotated, namer = found.image in self.annotated, self.learned.namer
        if is_annotated and self.settings.finished:
            dropped["finished"] += len(found)
            return replace(found.take([]), class_names=np.zeros(0, object))
        guesses = namer.guess(found)
        if not is_annotated:
            self.advice.see(found, guesses)
        named = namer.choose(found, guesses, rules, dropped)
        their_classes = [self.titles[each.category_id] for each in originals]
        named = naming.beside_originals(named, originals, their_classes, rules, dropped)
        if (most := self.settings.max_per_image) is not None and len(named) > most:
            dropped["cap"] += len(named) - most
            named = named.take(np.arange(most))
        self.found.update(named.class_names if named.class_names is not None else ())
        return named

    def rows(self) -> dict[str, Summary]:
        """What was found of each class, and how good that is expected to be."""
        namer, expected = self.learned.namer, self.learned.by_class
        return {
            name: {"pseudo": self.found[name], **asdict(expected[name]), "cut_off": cut_off}
            for name, cut_off in zip(namer.names, namer.cut_offs.tolist(), strict=True)
        }

    def summary(self) -> Summary:
        """Once every image has been through `select`."""
        learned = self.learned
        if self.learned_from < _FEW_IMAGES:
            log.warning("From so few annotated images, the expected figures are rough at best")
        return {
            "expected": {"images": self.learned_from} | asdict(learned.overall),
            "classes": self.rows(),
            "need_examples": [name for name, e in learned.by_class.items() if e.needs_examples],
            "annotate_next": self.advice.images(),
        }
