"""Prompts where an image looks like the user's examples.

For each class, a logistic regression on DINOv2's patches tells the middle of an annotated object
from all else. Its peaks are the prompts, so an image gets as many as it has look-alikes.
"""

from collections import Counter
from dataclasses import dataclass

import cv2
import numpy as np

from sos_ray import masks
from sos_ray.formats.examples import Examples
from sos_ray.proposals import example_views
from sos_ray.proposals.appearance import cover
from sos_ray.proposals.priors.dinov2 import Dinov2
from sos_ray.proposals.records import Prepared
from sos_ray.proposals.sam.grid import SIDE
from sos_ray.proposals.sampling import Prompts
from sos_ray.tiling import need

MIN_SCORE = 0.15
"""SAM's floor for these prompts. It doubts many a good mask of a thing that is new to it."""

_FINE = 4  # cells along a patch, at which middles are placed
_PEAK_RADIUS = 3  # cells
_MIN_PEAK = 0.04
_FEWEST_PROMPTS, _MOST_PROMPTS = 8, 512
# Where a quarter of the objects span fewer patches than this, DINOv2 sees the image larger.
_SMALL_OBJECT, _LARGER = 3, 1.4
_MOST_PATCHES = 24_000  # of all the examples together
_MIDDLE_ODDS = 8  # of being among those, against a patch of background
_MOST_CLASS_WEIGHT = 10
_L2_PENALTY = 2e-5
_FOLDS = 5


@dataclass(frozen=True)
class _Patches:
    """Some of one example's patches."""

    features: np.ndarray  # (n, width)
    middles: np.ndarray  # (n, classes), from 0 to 1
    weights: np.ndarray  # (n,): how many patches each stands for
    fold: int


class Guide:
    def __init__(self, examples: Examples, model: Dinov2, tile: int | None = None) -> None:
        """With `tile`, it learns from the examples' tiles of that side."""
        self.examples, self.model = examples, model
        views = example_views.read(examples, tile)
        counts = Counter(name for view in views for name in view.classes)
        self._classes = {name: index for index, name in enumerate(sorted(counts))}
        # So that a class of one example is prompted too.
        rarity = max(counts.values()) / np.array([counts[name] for name in self._classes])
        self._class_weights = np.sqrt(rarity).clip(max=_MOST_CLASS_WEIGHT).astype(np.float32)
        boxes = masks.boxes([rle for view in views for rle in view.objects])
        long_sides = np.array([max(view.picture.size) for view in views for _ in view.objects])
        self.side = self._side(masks.box_lengths(boxes) / long_sides)
        self.tile = need.side_for_objects(boxes, long_sides)  # that the objects call for
        names = dict.fromkeys(view.picture.name for view in views)
        self._folds = {name: n % _FOLDS for n, name in enumerate(names)}
        self._patches = [self._sampled(view, _MOST_PATCHES / len(views)) for view in views]
        self._fitted: dict[int | None, tuple[np.ndarray, np.ndarray]] = {}

    def for_tiles(self, side: int) -> "Guide":
        return Guide(self.examples, self.model, side)

    def _side(self, shares: np.ndarray) -> int:
        """At which DINOv2 sees a picture, of whose long side the objects span these `shares`."""
        usual = self.model.long_side
        is_small = np.quantile(shares, 0.25) * usual < _SMALL_OBJECT * self.model.patch
        return max(usual, min(SIDE, round(usual * _LARGER))) if is_small else usual

    def prepare(self, image: Prepared) -> None:
        self.model.pixels(image, self.side)

    def _features(self, batch: list[Prepared]) -> list[np.ndarray]:
        """(rows, columns, width) for each."""
        if self.side == self.model.long_side:
            return [each.features.cpu().numpy() for each in self.model.patches(batch)]
        return [features.cpu().numpy() for _, features, _ in self.model.look(batch, self.side)]

    def _sampled(self, view: example_views.View, count: float) -> _Patches:
        (features,) = self._features([view.picture])
        rows, columns, width = features.shape
        middles = np.zeros((len(self._classes), rows, columns), np.float32)
        for rle, name in zip(view.objects, view.classes, strict=True):
            own = middles[self._classes[name]]
            np.maximum(own, _middle(rle, rows, columns), out=own)
        odds = np.where(middles.max(0) > 0, _MIDDLE_ODDS, 1.0)
        chances = (odds * count / odds.sum()).clip(max=1)
        for crowd in view.crowds:
            chances *= cover(crowd, rows, columns) < 0.5
        taken = np.random.default_rng(view.picture.pixel_seed).random(chances.shape) < chances
        weights, fold = (1 / chances[taken]).astype(np.float32), self._folds[view.picture.name]
        return _Patches(features[taken].reshape(-1, width), middles[:, taken].T, weights, fold)

    def _regression(self, name: str | None) -> tuple[np.ndarray, np.ndarray]:
        """An example is searched by the others alone, so that `merge` can test itself on it."""
        fold = self._folds.get(name)
        if fold not in self._fitted:
            others = [each for each in self._patches if each.fold != fold]
            usable = any(each.middles.any() for each in others)
            self._fitted[fold] = _fit(others if usable else self._patches, self._class_weights)
        return self._fitted[fold]

    def prompts(self, batch: list[Prepared]) -> list[Prompts]:
        found = []
        for image, features in zip(batch, self._features(batch), strict=True):
            slopes, offsets = self._regression(image.name)
            found.append(_peaks(_sigmoid(features @ slopes + offsets).max(2)))
        return found


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2


def _middle(rle: masks.Rle, rows: int, columns: int) -> np.ndarray:
    """(rows, columns): 1 at the patch that is deep in the object and near its centre, 0 outside."""
    fine = cover(rle, _FINE * rows, _FINE * columns)
    if not fine.any():
        return np.zeros((rows, columns), np.float32)
    inside = fine >= fine.max() / 2
    depth = cv2.distanceTransform(np.pad(inside, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    y, x = (
        (np.arange(length) - places.mean()) / (places.std() + 0.5)
        for length, places in zip(inside.shape, inside.nonzero(), strict=True)
    )
    fine = depth * np.outer(np.exp(-(y**2) / 2), np.exp(-(x**2) / 2))
    coarse = fine.reshape(rows, _FINE, columns, _FINE).sum((1, 3))
    return (coarse / coarse.max()).astype(np.float32)


def _fit(examples: list[_Patches], class_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slopes, (width, classes), and offsets. On whitened features, a few dozen steps suffice."""
    from scipy.optimize import minimize

    features = np.concatenate([each.features for each in examples])
    middles = np.concatenate([each.middles for each in examples])
    weights = np.concatenate([each.weights for each in examples])[:, None]
    weights /= weights.sum()
    hits, misses = weights * middles * class_weights, weights * (1 - middles)
    features -= (mean := features.mean(0))
    variances, axes = np.linalg.eigh(features.T @ features / len(features))
    scales = (variances.clip(0) + 20 * _L2_PENALTY) ** -0.5
    white = np.column_stack([features @ (axes * scales), np.ones(len(features), np.float32)])
    penalties = _L2_PENALTY * np.concatenate([scales**2, [0]], dtype=float)[:, None]
    start = np.zeros((white.shape[1], middles.shape[1]))
    start[-1] = np.log((hits.sum(0) + 1e-6) / misses.sum(0))

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        values = flat.reshape(start.shape)
        logits = white @ values.astype(np.float32)
        errors = (hits + misses) * np.logaddexp(0, logits) - hits * logits
        gradient = white.T @ ((hits + misses) * _sigmoid(logits) - hits) + penalties * values
        return errors.sum(dtype=float) + (penalties * values**2).sum() / 2, gradient.ravel()

    best = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 50}).x
    values = best.reshape(start.shape).astype(np.float32)
    slopes = (axes * scales) @ values[:-1]
    return slopes, values[-1] - mean @ slopes


def _peaks(heat: np.ndarray) -> Prompts:
    """The highest first."""
    fine = cv2.resize(heat, None, fx=_FINE, fy=_FINE, interpolation=cv2.INTER_CUBIC)
    y, x = np.nonzero(fine == cv2.dilate(fine, np.ones((2 * _PEAK_RADIUS + 1,) * 2)))
    count = np.clip((fine[y, x] >= _MIN_PEAK).sum(), _FEWEST_PROMPTS, _MOST_PROMPTS)
    best = np.argsort(-fine[y, x], kind="stable")[:count]
    points = (np.column_stack([x, y])[best] + 0.5) / fine.shape[::-1]
    return Prompts(points.astype(np.float32), heat)
