"""How likely a mask is to be a whole object of each of the user's classes.

It is a kernel logistic regression on what a run stores: the appearance vector, the features where
there are any, and the mask's size and shape.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sos_ray.table import APPEARANCE_LENGTH, MaskTable

# What each kind of number weighs in the distance between two masks. The appearance is of unit
# length, and each of the others is standardised.
_APPEARANCE_WEIGHT, _SHAPE_WEIGHT, _FEATURE_WEIGHT = 5.0, 0.3, 0.15
_SHAPE_NUMBERS = 6
_CLIP = 3  # standard deviations
_LEAST_SPREAD = 0.02
_LANDMARKS = 512
_MOST_MASKS = 8000
_OBJECT_ODDS = 6  # of being among those, against a mask of background
_MOST_CLASS_WEIGHT = 10
_L2_PENALTY = 1 / 36
# A regression hardly ever picks a class of very few examples. Up to about this many, a class also
# takes the objects that look more like its mean than like the others'.
_FEW_EXAMPLES, _MEAN_SHARPNESS = 3, 15
_LOOK_ALIKE_DISTANCE = 0.6  # squared, where two masks lie 1 apart on average


def describe(found: MaskTable) -> np.ndarray:
    """(masks, numbers) float32. There must be a mask, and vectors."""
    (width, height), areas, directions = found.size, found.areas.clip(1), found.directions
    top, (across, down) = found.boxes[:, 1], found.boxes[:, 2:].clip(1).T
    sizes = areas / (width * height), across / max(found.size), down / max(found.size)
    shape = np.column_stack(
        [
            *np.log([*sizes, across / down]),
            areas / (across * down),
            (top + down / 2) / height,
        ]
    )
    features = found.scores[:, None] if found.features is None else found.features
    assert directions is not None
    return np.hstack([directions, shape, features], dtype=np.float32)


@dataclass(frozen=True)
class Lesson:
    """What some masks teach."""

    numbers: np.ndarray  # from `describe`
    classes: np.ndarray  # (masks,): the index of the class of the object that each overlaps most
    shares: np.ndarray  # (masks,): 1 for a mask that is that object, down to 0 for one that is not
    weights: np.ndarray  # (masks,): 1 for one that a person has seen

    def take(self, chosen: np.ndarray) -> "Lesson":
        return Lesson(*(column[chosen] for column in vars(self).values()))

    @staticmethod
    def joined(lessons: Sequence["Lesson"]) -> "Lesson":
        parts = zip(*(vars(each).values() for each in lessons), strict=True)
        return Lesson(*map(np.concatenate, parts))


def likeness(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(some, others), from 0 to 1: a Gaussian of the distances between points."""
    exponents = 2 * some @ others.T
    exponents -= np.vecdot(some, some)[:, None]
    exponents -= np.vecdot(others, others)
    return np.exp(exponents, out=exponents)


@dataclass(frozen=True)
class Kernel:
    """How alike a mask is to each of some masks of the examples: the landmarks."""

    means: np.ndarray
    scales: np.ndarray
    limits: np.ndarray
    landmarks: np.ndarray  # (landmarks, numbers), scaled

    @staticmethod
    def of(numbers: np.ndarray, landmarks: np.ndarray) -> "Kernel":
        lengths = APPEARANCE_LENGTH, _SHAPE_NUMBERS
        weights = np.array([_APPEARANCE_WEIGHT, _SHAPE_WEIGHT, _FEATURE_WEIGHT], np.float32)
        weights = weights.repeat([*lengths, numbers.shape[1] - sum(lengths)])
        means, spreads = numbers.mean(0), numbers.std(0).clip(_LEAST_SPREAD)
        spreads[:APPEARANCE_LENGTH] = 1
        placed = ((landmarks - means) / spreads).clip(-_CLIP, _CLIP) * weights
        # So that two landmarks lie a distance of 1 apart, on average.
        weights /= (apart := np.sqrt(2 * placed.var(0).sum()).clip(1))
        return Kernel(means, weights / spreads, _CLIP * weights, placed / apart)

    def placed(self, numbers: np.ndarray) -> np.ndarray:
        return ((numbers - self.means) * self.scales).clip(-self.limits, self.limits)

    def __call__(self, placed: np.ndarray) -> np.ndarray:
        """(masks, landmarks), from 0 to 1."""
        return likeness(placed, self.landmarks)

    def whitening(self) -> np.ndarray:
        """Nystroem's: it turns likenesses to the landmarks into a linear model's inputs."""
        variances, axes = np.linalg.eigh(self(self.landmarks).astype(float))
        return (axes / np.sqrt(variances.clip(1e-4))).astype(np.float32)


@dataclass(frozen=True)
class Classifier:
    kernel: Kernel
    classes: np.ndarray  # the indices of those that it has seen
    slopes: np.ndarray  # (landmarks, classes), against the background
    offsets: np.ndarray
    mean_looks: np.ndarray  # (classes, 384), of unit length
    trust_in_means: np.ndarray  # (classes,), from 0 to 1

    def __call__(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each mask's likeliest class, and its probability."""
        placed = self.kernel.placed(numbers)
        odds = np.exp(self.kernel(placed) @ self.slopes + self.offsets, dtype=float)
        likeness = np.exp(_MEAN_SHARPNESS * _looks(placed) @ self.mean_looks.T)
        taken = self.trust_in_means * likeness / likeness.sum(1, keepdims=True)
        total = odds.sum(1, keepdims=True)
        chances = (odds * (1 - taken.sum(1, keepdims=True)) + total * taken) / (1 + total)
        return self.classes[chances.argmax(1)], chances.max(1)


def _looks(placed: np.ndarray) -> np.ndarray:
    """The appearance against that of the average mask, at unit length."""
    looks = placed[:, :APPEARANCE_LENGTH]
    return looks / np.linalg.norm(looks, axis=1, keepdims=True).clip(1e-9)


def look_alike_test(lesson: Lesson) -> Callable[[np.ndarray], np.ndarray]:
    """What tells, from `describe`'s numbers, the masks that are much like one of the objects."""
    kernel = Kernel.of(lesson.numbers, lesson.numbers)
    kernel = replace(kernel, landmarks=kernel.landmarks[lesson.shares > 0.5][:_MOST_MASKS])
    least = np.exp(-_LOOK_ALIKE_DISTANCE)
    return lambda numbers: kernel(kernel.placed(numbers)).max(1, initial=0) > least


def fit(lessons: Sequence[Lesson]) -> Classifier | None:
    """None where no mask is an object."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    if not any(each.shares.any() for each in lessons):
        return None
    lesson = Lesson.joined(lessons)
    # A class of few examples counts for more, or it would never be the likeliest.
    counts = np.bincount(lesson.classes, lesson.shares)
    rarity = np.sqrt(counts.max() / counts.clip(1)).clip(1, _MOST_CLASS_WEIGHT)[lesson.classes]
    odds = (1 + (_OBJECT_ODDS * rarity - 1) * lesson.shares) * np.sqrt(lesson.weights)
    order = np.argsort(np.random.default_rng(0).exponential(size=len(odds)) / odds)
    kernel = Kernel.of(lesson.numbers, lesson.numbers[order[:_LANDMARKS]])
    chances = np.ones(len(odds))
    if len(odds) > _MOST_MASKS:
        chances = (odds * _MOST_MASKS / odds.sum()).clip(max=1)
    taken = np.flatnonzero(np.random.default_rng(1).random(len(odds)) < chances)

    whitening = kernel.whitening()
    inputs = kernel(placed := kernel.placed(lesson.numbers[taken])) @ whitening
    # Each mask is its class for its share, and background for the rest. So is a mask like no other.
    shares, worth = lesson.shares[taken], lesson.weights[taken] / chances[taken]
    inputs = np.vstack([inputs, inputs, np.zeros_like(inputs[:1])])
    targets = np.append(lesson.classes[taken], np.full(len(taken) + 1, -1))
    weights = np.concatenate([shares * rarity[taken] * worth, (1 - shares) * worth, [1]])
    model = LogisticRegression(alpha=_L2_PENALTY, max_iter=200)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(inputs[weights > 0], targets[weights > 0], weights[weights > 0])
    slopes, offsets = model.coef_, model.intercept_
    if len(slopes) > 1:  # with one class, scikit-learn gives them against the background already
        slopes, offsets = slopes[1:] - slopes[0], offsets[1:] - offsets[0]
    seen, slopes = model.classes_[1:], whitening @ slopes.T.astype(np.float32)
    mean_looks = _looks(((lesson.classes[taken] == seen[:, None]) * shares) @ _looks(placed))
    trust = 1 / (1 + (counts[seen] / _FEW_EXAMPLES) ** 4)
    return Classifier(kernel, seen, slopes, offsets, mean_looks.astype(np.float32), trust)
