"""Fitting a ranker to known objects.

The masks that match none are unlabeled, not background: many are objects of unknown classes. So the
model only orders masks. Its cut-off comes from the known objects alone, and does not move with the
share of objects that is annotated.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from sos_ray import masks
from sos_ray.curation import ranker
from sos_ray.curation.ranker import Looks, Ranker, Term
from sos_ray.formats.coco import Annotation
from sos_ray.store.features import NAMES
from sos_ray.table import APPEARANCE_LENGTH, MaskTable

LEAST_MATCHES = 200
LEAST_IMAGES = 20

_MATCH_IOU, _NO_MATCH_IOU = 0.5, 0.4
_LOOK_ALIKES_SCALE = 2
_SMOOTHING = 0.0035  # an L2 penalty, for each mask
_TREND_SPREAD = 0.55  # beside a spread of 1 for all else


class Recipe(NamedTuple):
    """A scale is that of some inputs, beside features of spread 1. A larger one frees them more."""

    l2_penalty: float  # on the mean loss, so that it does not fade with more data
    looks_scale: float  # of the appearance vectors. At 0, they only follow the other inputs' result
    scene_scale: float  # of the features' averages over the image
    recall: float  # at the cut-off, of the masks that match


FOR_FEW_CLASSES = Recipe(0.4, looks_scale=0, scene_scale=0.6, recall=0.56)
"""With more freedom, it would learn the known classes' own looks, and find fewer of the others."""


class Example(NamedTuple):
    """One image's masks."""

    found: MaskTable
    matches: np.ndarray  # (n,) bool
    clear: np.ndarray  # (n,) bool: not where one nearly matches an original, or matches a crowd
    classes: np.ndarray  # (n,): the category of what a mask matches


def example(found: MaskTable, originals: Sequence[Annotation]) -> Example:
    """There must be an original."""
    shapes = [each for each in originals if each.has_mask]
    boxes = [each for each in originals if not each.has_mask]
    overlaps = np.hstack(
        [
            masks.iou(found.rles, [each.rle(found.size) for each in shapes]),
            masks.iou(found.boxes, np.array([each.box for each in boxes], float)),
        ]
    )
    with_objects = overlaps * [not each.crowd for each in shapes + boxes]
    matches = with_objects.max(1) >= _MATCH_IOU
    classes = np.array([each.category_id for each in shapes + boxes])[with_objects.argmax(1)]
    return Example(found, matches, matches | (overlaps < _NO_MATCH_IOU).all(1), classes)


def shortfall(examples: Sequence[Example]) -> str | None:
    """What more it takes to `fit`."""
    matches = sum(int(each.matches.sum()) for each in examples)
    others = sum(int(each.clear.sum()) for each in examples) - matches
    lacking = {
        "images with a known object that a mask matches": LEAST_IMAGES
        - sum(bool(each.matches.any()) for each in examples),
        "masks that match a known object": LEAST_MATCHES - matches,
        "masks that match none": LEAST_MATCHES - others if matches >= LEAST_MATCHES else 0,
    }
    return " and ".join(f"{n} more {what}" for what, n in lacking.items() if n > 0) or None


def fit(
    examples: Sequence[Example],
    classes: list[str],
    recipe: Recipe = FOR_FEW_CLASSES,
    familiar: int | None = None,
) -> Ranker:
    """On an image that is unlike the first `familiar` examples, SAM's own score will decide."""
    tables = [each.found for each in examples]
    features, alike, directions = map(np.concatenate, zip(*map(_inputs, tables), strict=True))
    means = np.array([each.feature_columns(NAMES)[ranker.inner(each)].mean(0) for each in tables])
    usual, usual_spreads = means[:familiar].mean(0).round(4), _spreads(means[:familiar])
    spreads = _spreads(features)
    scenes = ranker.standardised(means - usual, usual_spreads).repeat([*map(len, tables)], 0)
    inputs = [ranker.standardised(features, spreads), scenes, alike[:, None], directions]
    scales = [1, recipe.scene_scale, _LOOK_ALIKES_SCALE, recipe.looks_scale]
    matches = np.concatenate([each.matches for each in examples])
    clear = np.concatenate([each.clear for each in examples])
    slopes = _regression(inputs, scales, matches, clear, recipe.l2_penalty)

    def logits() -> np.ndarray:
        return np.sum([each @ own for each, own in zip(inputs, slopes, strict=True)], 0)

    if not recipe.looks_scale:
        from sklearn.linear_model import Ridge

        # It takes no classes to learn that a mask is likelier where its like rank high.
        slopes[3] = Ridge(_SMOOTHING * len(matches)).fit(directions, logits()).coef_
    spread = logits().std() or 1
    slopes = [(each.astype(float) / spread).round(4) for each in slopes]
    alike_weight, usual_alike = round(slopes[2].item(), 4), round(float(alike.mean()), 4)
    looks, ranks = Looks(slopes[3].tolist(), alike_weight, usual_alike), logits()
    if not recipe.looks_scale:
        vectors = np.concatenate([*map(_vectors, tables)])
        trend = (_TREND_SPREAD * _trend(vectors, ranks)).round(4)
        usual_trend = round(float(vectors.mean(0) @ trend), 4)
        looks = replace(looks, trend=trend.tolist(), usual_trend=usual_trend)
        ranks += vectors @ trend - usual_trend
    cut_off = np.quantile(ranks[matches], 1 - recipe.recall)
    offset = round(float(alike_weight * usual_alike - cut_off), 4)
    numbers = np.column_stack([slopes[0], spreads, usual, usual_spreads, slopes[1]]).round(4)
    terms = {name: Term(*each) for name, each in zip(NAMES, numbers.tolist(), strict=True)}
    return Ranker(ranker.FORMAT_VERSION, "fitted", classes, offset, terms, looks, "inner")


def _regression(
    inputs: list[np.ndarray],
    scales: list[float],
    matches: np.ndarray,
    clear: np.ndarray,
    l2_penalty: float,
) -> list[np.ndarray]:
    """For each of `inputs`, (masks, width), its slopes, (width,)."""
    from sklearn.linear_model import LogisticRegression

    widths = [each.shape[1] for each in inputs]
    slopes = np.repeat(scales, widths).astype(float)
    used = np.hstack([each[clear] * s for each, s in zip(inputs, scales, strict=True) if s])
    model = LogisticRegression(alpha=l2_penalty * len(used), solver="newton-cholesky")
    slopes[slopes > 0] *= model.fit(used, matches[clear]).coef_[0]
    return np.split(slopes, np.cumsum(widths)[:-1])


def _trend(vectors: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Weights on the vectors, which rise with `logits`, and whose result has a spread of 1.

    They keep to the few directions in which vectors differ most. Those tell scenery from things,
    and are too broad to tell a known class from an unknown one.
    """
    centred = vectors - vectors.mean(0)
    covariance = (centred.T @ centred).astype(float) / len(centred)
    weights = covariance @ covariance @ (centred.T @ logits.astype(np.float32))
    return weights / (np.sqrt(weights @ covariance @ weights) or 1)


def _vectors(found: MaskTable) -> np.ndarray:
    if (directions := found.directions) is None:
        return np.zeros((len(found), APPEARANCE_LENGTH), np.float32)
    return directions


def _inputs(found: MaskTable) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `Ranker.objectness` takes them: the features, the look-alikes and the vectors."""
    reference = ranker.inner(found)
    features = ranker.relative(found.feature_columns(NAMES), reference)
    vectors = _vectors(found)
    alike = ranker.look_alikes(found, vectors) if vectors.any() else np.zeros(len(found))
    return features, alike, ranker.relative(vectors, reference).astype(np.float32)


def _spreads(rows: np.ndarray) -> np.ndarray:
    return (rows.std(0) + 1e-3).round(4)
