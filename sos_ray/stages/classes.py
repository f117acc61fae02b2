"""The user's classes, learned from a run's annotated images and verdicts."""

import logging
from collections import Counter
from dataclasses import asdict, dataclass, replace

import numpy as np

from sos_ray.config import MergeSettings
from sos_ray.curation import choice, learning, naming
from sos_ray.curation.advice import Advice
from sos_ray.formats import coco, examples
from sos_ray.stages import Summary
from sos_ray.stages.judged import as_example
from sos_ray.store.shelf import Shelf
from sos_ray.store.verdicts import Sheet
from sos_ray.table import MaskTable

log = logging.getLogger(__name__)


@dataclass
class Classes:
    learned: learning.Learned
    advice: Advice | None  # for those who pass each image through `select` once
    annotated: set[str]  # the names of the images
    learned_from: int  # how many of them
    settings: MergeSettings
    titles: dict[int, str]  # of the categories, by id
    new_classes: set[str]  # those that only verdicts have
    found: Counter[str]  # so far, by class

    @staticmethod
    def learn(
        shelf: Shelf,
        dataset: coco.Dataset,
        annotated: dict[str, int],
        sheets: list[Sheet],
        settings: MergeSettings,
        rules: choice.Rules,
    ) -> "Classes":
        """`annotated` holds the id in `dataset` of each labeled image that a person annotated."""
        own = {each.name: each for each in examples.examples_of(dataset, annotated)}
        every = own | {each.image: as_example(own.get(each.image), each) for each in sheets}
        complete = [every[name] for name in sorted(every) if every[name].is_complete]
        chosen = examples.sample(complete, learning.MOST_IMAGES) or complete[: learning.MOST_IMAGES]
        chosen += [each for each in every.values() if not each.is_complete]
        tables = shelf.tables(each.name for each in chosen)
        new = {name for each in chosen for name in each.classes}
        new -= {name for each in own.values() for name in each.classes}
        learned = learning.learn(
            [(each, tables[each.name]) for each in chosen],
            rules.max_overlap,
            settings.finished,
            settings.cut_off,
            lambda: shelf.sample,
            new if own else (),
        )
        titles = {category["id"]: str(category["name"]) for category in dataset.categories}
        advice = Advice(learned, tables.values())
        return Classes(learned, advice, set(own), len(chosen), settings, titles, new, Counter())

    def select(
        self,
        found: MaskTable,
        originals: list[coco.Annotation],
        rules: choice.Rules,
        dropped: Counter[str],
    ) -> MaskTable:
        """The objects of the classes that the image's originals lack, best first."""
        is_annotated, namer = found.image in self.annotated, self.learned.namer
        is_finished = is_annotated and self.settings.finished
        if is_finished and not self.new_classes:
            dropped["finished"] += len(found)
            return replace(found.take([]), class_names=np.zeros(0, object))
        guesses = namer.guess(found)
        if self.advice and not is_annotated:
            self.advice.see(found, guesses)
        named = namer.choose(found, guesses, rules, dropped)
        if is_finished and named.class_names is not None:
            unsought = np.flatnonzero([each in self.new_classes for each in named.class_names])
            dropped["finished"] += len(named) - len(unsought)
            named = named.take(unsought)
        their_classes = [self.titles[each.category_id] for each in originals]
        named = naming.beside_originals(named, originals, their_classes, rules, dropped)
        if (most := self.settings.max_per_image) is not None and len(named) > most:
            dropped["cap"] += len(named) - most
            named = named.take(np.arange(most))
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
        if not learned.is_tested:
            log.info(
                "The precision is an untested estimate. To test it, finish 3 images in `review`"
            )
        elif self.learned_from < learning.ENOUGH_TO_TEST_ON:
            log.warning("From so few annotated images, the expected figures are rough at best")
        return {
            "expected": {"images": self.learned_from} | asdict(learned.overall),
            "classes": self.rows(),
            "need_examples": [name for name, e in learned.by_class.items() if e.needs_examples],
            "annotate_next": self.advice and self.advice.images(),
        }
