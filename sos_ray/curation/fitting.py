"""Fitting a ranker to known objects.

The masks that match none are unlabeled, not background: many are objects of unknown classes. So the
model only orders masks. Its cut-off comes from the known objects alone, and does not move with the
share of objects that is annotated.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sos_ray import masks
from sos_ray.curation import ranker
from sos_ray.curation.ranker import Looks, Ranker, Term
from sos_ray.formats.coco import Annotation
from sos_ray.store.features import NAMES
from sos_ray.table import APPEARANCE_LENGTH, MaskTable

LEAST_MATCHES = 200
LEAST_IMAGES = 20

_MATCH_IOU, _NO_MATCH_IOU = 0.5, 0.4
_SIZE_GROUPS = 5
_SMOOTHING = 0.0035  # an L2 penalty, for each mask


class Recipe(NamedTuple):
    l2_penalty: float  # on the mean loss, so that it does not fade with more data
    looks_scale: float  # of the appearance vectors, beside features of spread 1. 0 leaves them out
    recall: float  # at the cut-off, of the masks that match


FOR_FEW_CLASSES = Recipe(l2_penalty=0.4, looks_scale=0, recall=0.6)
"""With more freedom, it would learn the known classes' own looks, and find fewer of the others."""

FOR_MANY_CLASSES = Recipe(l2_penalty=0.1, looks_scale=5, recall=0.65)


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
    examples: Sequence[Example], classes: list[str], recipe: Recipe = FOR_FEW_CLASSES
) -> Ranker:
    from sklearn.linear_model import LogisticRegression, Ridge

    tables = [each.found for each in examples]
    features, alike, directions = map(np.concatenate, zip(*map(_inputs, tables), strict=True))
    matches = np.concatenate([each.matches for each in examples])
    clear = np.concatenate([each.clear for each in examples])
    spreads, alike_spread = _spreads(features), _spreads(alike)
    named = np.column_stack([ranker.standardised(features, spreads), alike / alike_spread])
    inputs = np.hstack([named, directions * recipe.looks_scale]) if recipe.looks_scale else named
    model = LogisticRegression(alpha=recipe.l2_penalty * clear.sum(), solver="newton-cholesky")
    model.fit(inputs[clear], matches[clear], _size_weights(tables, matches)[clear])
    slopes, looks = np.split(model.coef_[0], [named.shape[1]])
    if recipe.looks_scale:
        looks = looks * recipe.looks_scale
    else:  # it needs no classes to learn that a mask is likelier where its like rank high
        looks = Ridge(_SMOOTHING * len(named)).fit(directions, named @ slopes).coef_
    logits = named @ slopes + directions @ looks
    scale = 1 / (logits.std() or 1)
    slopes, looks, logits = slopes * scale, looks * scale, logits * scale
    alike_weight, usual_alike = float(slopes[-1] / alike_spread), float(alike.mean())
    offset = alike_weight * usual_alike - np.quantile(logits[matches], 1 - recipe.recall)
    usual = np.array([each.feature_columns(NAMES).mean(0) for each in tables], float)
    numbers = np.column_stack([slopes[:-1], spreads, usual.mean(0), _spreads(usual)]).round(4)
    terms = {name: Term(*each) for name, each in zip(NAMES, numbers.tolist(), strict=True)}
    of_looks = Looks(
        looks.astype(float).round(4).tolist(), round(alike_weight, 4), round(usual_alike, 4)
    )
    offset = round(float(offset), 4)
    return Ranker(ranker.FORMAT_VERSION, "fitted", classes, offset, terms, of_looks, "inner")


def _inputs(found: MaskTable) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `Ranker.objectness` takes them: the features, the look-alikes and the vectors."""
    reference = ranker.inner(found)
    features = ranker.relative(found.feature_columns(NAMES), reference)
    if (directions := found.directions) is None:
        return features, np.zeros(len(found)), np.zeros((len(found), APPEARANCE_LENGTH), np.float32)
    centred = ranker.relative(directions, reference).astype(np.float32)
    return features, ranker.look_alikes(found, directions), centred


def _size_weights(tables: list[MaskTable], matches: np.ndarray) -> np.ndarray:
    """People annotate large objects sooner, so a match counts for more at a size that has few."""
    sizes = np.concatenate([each.feature_columns(["area"])[:, 0] for each in tables])
    groups = np.digitize(sizes, np.quantile(sizes, np.arange(1, _SIZE_GROUPS) / _SIZE_GROUPS))
    shares = np.bincount(groups, matches) / np.bincount(groups).clip(1)
    return np.where(matches, np.sqrt(matches.mean() / shares[groups].clip(1e-3)), 1)


def _spreads(rows: np.ndarray) -> np.ndarray:
    return (rows.std(0) + 1e-3).round(4)
