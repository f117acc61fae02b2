"""Fitting a ranker to known objects.

The masks that match none are unlabeled, not background: many are objects of unknown classes. So the
model only orders masks. Its cut-off comes from the known objects alone, and does not move with the
share of objects that is annotated.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sos_ray import masks
from sos_ray.curation.ranker import FORMAT_VERSION, Ranker, Term, relative, standardised
from sos_ray.formats.coco import Annotation
from sos_ray.store.features import NAMES
from sos_ray.table import MaskTable

LEAST_MATCHES = 200
LEAST_IMAGES = 20

_MATCH_IOU, _NO_MATCH_IOU = 0.5, 0.4
_TARGET_RECALL = 0.55  # of the masks that match
# On the mean loss, so that it does not fade with more data. A weaker one lets the model learn the
# known classes' own looks.
_L2_PENALTY = 1 / 12


class Example(NamedTuple):
    features: np.ndarray  # (n, features)
    matches: np.ndarray  # (n,) bool
    means: np.ndarray  # (features,), over the image


def example(found: MaskTable, originals: Sequence[Annotation]) -> Example:
    """One image's masks, less those that nearly match an original, or that match a crowd."""
    values = found.feature_columns(NAMES)
    shapes = [each for each in originals if each.has_mask]
    boxes = [each for each in originals if not each.has_mask]
    overlaps = np.hstack(
        [
            masks.iou(found.rles, [each.rle(found.size) for each in shapes]),
            masks.iou(found.boxes, np.array([each.box for each in boxes], float)),
        ]
    )
    single = ~np.array([each.crowd for each in shapes + boxes])
    matches = overlaps[:, single].max(1, initial=0) >= _MATCH_IOU
    clear = matches | (overlaps < _NO_MATCH_IOU).all(1)
    return Example(relative(values)[clear], matches[clear], values.mean(0))


def shortfall(examples: Sequence[Example]) -> str | None:
    """What more it takes to `fit`."""
    matches = sum(int(each.matches.sum()) for each in examples)
    others = sum(len(each.matches) for each in examples) - matches
    lacking = {
        "images with a known object that a mask matches": LEAST_IMAGES
        - sum(bool(each.matches.any()) for each in examples),
        "masks that match a known object": LEAST_MATCHES - matches,
        "masks that match none": LEAST_MATCHES - others if matches >= LEAST_MATCHES else 0,
    }
    return " and ".join(f"{n} more {what}" for what, n in lacking.items() if n > 0) or None


def fit(examples: Sequence[Example], classes: list[str]) -> Ranker | None:
    """None where the examples are too few."""
    if shortfall(examples):
        return None
    *columns, means = zip(*examples, strict=True)
    features, matches = map(np.concatenate, columns)
    from sklearn.linear_model import LogisticRegression

    spreads = _spreads(features)
    features = standardised(features, spreads)
    model = LogisticRegression(alpha=_L2_PENALTY * len(features), solver="newton-cholesky")
    weights = model.fit(features, matches).coef_[0].round(4)
    offset = -round(float(np.quantile(features[matches] @ weights, 1 - _TARGET_RECALL)), 4)
    usual = np.array(means, float)
    numbers = np.column_stack([weights, spreads, usual.mean(0).round(4), _spreads(usual)]).tolist()
    terms = {name: Term(*each) for name, each in zip(NAMES, numbers, strict=True)}
    return Ranker(FORMAT_VERSION, "fitted", classes, offset, terms)


def _spreads(rows: np.ndarray) -> np.ndarray:
    return (rows.std(0) + 1e-3).round(4)
