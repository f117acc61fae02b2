"""Learning the user's classes from annotated images and from verdicts."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from sos_ray.curation import classifier
from sos_ray.curation.classifier import Lesson
from sos_ray.curation.naming import Namer
from sos_ray.curation.scenes import Scene, lessons_of, without_undrawn
from sos_ray.curation.trials import FOLDS, Trials
from sos_ray.errors import InputError
from sos_ray.formats.examples import Example
from sos_ray.table import MaskTable

MOST_IMAGES = 300
ENOUGH_TO_TEST_ON = 3
"""The complete images that give a fair test."""

_LONE_IMAGE_MARGIN = 1.0  # other images are less like it than its strips are like each other
_BELIEF_MARGIN = 1.3  # from few verdicts, a classifier doubts the objects that it has not seen
_ENOUGH_EXAMPLES, _GOOD_F1 = 10, 60
# Most of a pool is background, and verdicts show little of it. So some of its masks are taught as
# background unseen, at a weight that any verdict outweighs.
_POOL_MASKS, _POOL_WEIGHT = 1000, 2.0


class NothingToLearnError(InputError):
    pass


@dataclass(frozen=True)
class Expected:
    """Of one class, or of all. A figure is None where the examples cannot tell."""

    examples: int
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None

    @property
    def needs_examples(self) -> bool:
        figure = next((x for x in (self.f1, self.recall, self.precision) if x is not None), 0)
        return self.examples < _ENOUGH_EXAMPLES or figure < _GOOD_F1


@dataclass(frozen=True)
class Learned:
    namer: Namer
    overall: Expected
    by_class: dict[str, Expected]
    is_tested: bool  # whether the figures come from hidden images, or are the classifier's belief


def learn(
    examples: Sequence[tuple[Example, MaskTable]],
    max_overlap: float,
    finished: bool = True,
    cut_off: float | None = None,
    pool: Callable[[], Sequence[MaskTable]] = list,
    new_classes: Collection[str] = (),
) -> Learned:
    """With `finished`, whatever a complete image leaves unannotated is of none of the classes.

    That does not hold for `new_classes`, which its annotator did not look for. `pool` gives a
    sample of all images, which is needed where few are complete.
    """
    counts = Counter(name for example, _ in examples for name in example.classes)
    names = sorted(counts)
    whole = [Scene.of(*each, names) for each in examples if each[0].is_complete]
    partial = [Scene.of(*each, names) for each in examples if not each[0].is_complete]
    if unsought := [n for n, name in enumerate(names) if name in new_classes or not finished]:
        whole = without_undrawn(whole, partial, np.array(unsought))
    is_tested = sum(len(each.classes) > 0 for each in whole) >= ENOUGH_TO_TEST_ON or not partial
    always = lessons_of(partial) + ([] if is_tested else _background(pool()))
    if (fitted := classifier.fit(lessons_of(whole) + always)) is None:
        raise NothingToLearnError(
            "no mask that was found matches an annotated object. Check that the annotations fit "
            "the images, and label with --examples and --search-again"
        )
    if is_lone := is_tested and len(whole) == 1:
        whole = whole[0].strips(np.array([each.box for each in examples[0][0].objects]), FOLDS)
    if is_tested:
        trials = Trials.on_hidden(whole, always, len(names), max_overlap)
    else:
        trials = Trials.by_belief(fitted, pool(), len(names), max_overlap)
    cut_offs = trials.cut_offs(_LONE_IMAGE_MARGIN * is_lone if is_tested else _BELIEF_MARGIN)
    if not is_tested:
        trials = replace(trials, hits=expit(trials.logits + _BELIEF_MARGIN))
    if cut_off is not None:
        cut_offs[:] = cut_off

    def expected(examples: int, classes: Sequence[int]) -> Expected:
        if not (figures := trials.rates(cut_offs, classes)):
            return Expected(examples)
        if not is_tested:  # nothing shows how many objects were missed
            return Expected(examples, figures["precision"])
        return Expected(examples, **figures if finished else {"recall": figures["recall"]})

    return Learned(
        Namer(fitted, names, cut_offs),
        expected(counts.total(), range(len(names))),
        {name: expected(counts[name], [index]) for index, name in enumerate(names)},
        is_tested,
    )


def _background(pool: Sequence[MaskTable]) -> list[Lesson]:
    if not (described := [classifier.describe(each) for each in pool if len(each)]):
        return []
    numbers = np.random.default_rng(0).permutation(np.concatenate(described))[:_POOL_MASKS]
    nothing = np.zeros(len(numbers), int)
    return [Lesson(numbers, nothing, nothing, np.full(len(numbers), _POOL_WEIGHT / len(numbers)))]
