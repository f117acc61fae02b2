"""Whether a ranker that is fitted to a user's objects would beat the shipped one.

A ranker's job is the objects that nobody annotated. So each trial fits to one kind of known object,
and looks for the other kind, in images that the fit has not seen.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from sos_ray.curation import fitting
from sos_ray.curation.fitting import Example
from sos_ray.curation.ranker import Ranker

_TRIALS = 4
_LEAST_SHARE = 0.25  # of the matches, for some classes to be a kind


def fit_wins(examples: Sequence[Example], shipped: Ranker) -> bool:
    """In every trial, by average precision."""
    kinds = _kinds(examples)
    for trial in range(_TRIALS):
        taught, sought = list[Example](), list[Example]()
        for number, (each, kind) in enumerate(zip(examples, kinds, strict=True)):
            is_sought = each.matches & (kind == trial % 2)
            if number % _TRIALS == trial:
                sought.append(each._replace(clear=is_sought | (each.clear & ~each.matches)))
            else:
                taught.append(each._replace(matches=each.matches & ~is_sought))
        if not (_has_both(taught) and _has_both(sought)):
            return False
        if _precision(fitting.fit(taught, []), sought) <= _precision(shipped, sought):
            return False
    return True


def _kinds(examples: Sequence[Example]) -> list[np.ndarray]:
    """0 or 1 for each mask: by its class, or by its size where one class is nearly all."""
    counts = Counter(c for each in examples for c in each.classes[each.matches].tolist())
    totals, second = [0, 0], []
    for category, count in counts.most_common():
        kind = int(totals[1] < totals[0])
        totals[kind] += count
        second += [category] * kind
    if min(totals) >= _LEAST_SHARE * sum(totals):
        return [np.isin(each.classes, second) for each in examples]
    sizes = [each.found.feature_columns(["area"])[:, 0] for each in examples]
    matched = [own[each.matches] for own, each in zip(sizes, examples, strict=True)]
    middle = np.median(np.concatenate(matched))
    return [own > middle for own in sizes]


def _has_both(examples: list[Example]) -> bool:
    """Masks that match, and masks that do not."""
    return len({bool(m) for each in examples for m in np.unique(each.matches[each.clear])}) == 2


def _precision(ranker: Ranker, examples: list[Example]) -> float:
    from sklearn.metrics import average_precision_score

    scores = [ranker.objectness(each.found)[each.clear] for each in examples]
    truth = [each.matches[each.clear] for each in examples]
    return average_precision_score(np.concatenate(truth), np.concatenate(scores))
