"""Fitting a ranker to known objects.

The masks that match none are unlabeled, not background: many are objects of unknown classes. So the
model only orders masks. Its cut-off comes from the known objects alone, and does not move with the
share of objects that is annotated.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sos_ray import masks
from sos_ray.formats.coco import Annotation
from sos_ray.formats.stored import StoredMasks
from sos_ray.labeling.ranking.ranker import FORMAT_VERSION, Ranker, relative, standardised

LEAST_MATCHES = 200
LEAST_IMAGES = 20

_MATCH, _DOUBT = 0.5, 0.4  # IoU
_KEPT_SHARE = 0.55  # of the matches
# The penalty stays in proportion to the data. A freer model learns the known classes' own looks.
_FREEDOM = 12.0


class Example(NamedTuple):
    features: np.ndarray  # (n, features)
    matches: np.ndarray  # (n,) bool
    means: np.ndarray  # (features,), over the image


def example(found: StoredMasks, originals: Sequence[Annotation]) -> Example:
    """One image's masks, less those that nearly match an original, or that match a crowd."""
    assert found.features is not None
    shapes = [each for each in originals if each.has_mask]
    boxes = [each for each in originals if not each.has_mask]
    rles = [found.rle(index) for index in range(len(found))]
    overlaps = np.hstack(
        [
            masks.iou(rles, [each.rle(found.size) for each in shapes]),
            masks.iou(found.boxes, np.array([each.box for each in boxes], float)),
        ]
    )
    single = ~np.array([each.crowd for each in shapes + boxes])
    matches = overlaps[:, single].max(1, initial=0) >= _MATCH
    clear = matches | (overlaps < _DOUBT).all(1)
    return Example(relative(found.features)[clear], matches[clear], found.features.mean(0))


def fit(examples: Sequence[Example], classes: list[str]) -> Ranker | None:
    """None where the examples are too few."""
    if sum(each.matches.any() for each in examples) < LEAST_IMAGES:
        return None
    *columns, means = zip(*examples, strict=True)
    features, matches = map(np.concatenate, columns)
    if min(matches.sum(), (~matches).sum()) < LEAST_MATCHES:
        return None
    from sklearn.linear_model import LogisticRegression

    spreads = _spreads(features)
    features = standardised(features, spreads)
    model = LogisticRegression(C=_FREEDOM / len(features), solver="newton-cholesky")
    weights = model.fit(features, matches).coef_[0].round(4)
    offset = -round(float(np.quantile(features[matches] @ weights, 1 - _KEPT_SHARE)), 4)
    usual = np.array(means, float)
    return Ranker(
        FORMAT_VERSION, "fitted", classes, spreads.tolist(), weights.tolist(), offset,
        usual.mean(0).round(4).tolist(), _spreads(usual).tolist(),
    )  # fmt: skip


def _spreads(rows: np.ndarray) -> np.ndarray:
    return (rows.std(0) + 1e-3).round(4)
