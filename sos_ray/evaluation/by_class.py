"""COCO's usual mask AP and AR, in which a detection must have its object's class."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sos_ray.evaluation.curves import SIZES, THRESHOLDS, average_precisions, outside, overlaps_of
from sos_ray.evaluation.matching import Pairs, match
from sos_ray.evaluation.truth import Truth
from sos_ray.formats.classes import classes_of, name_key
from sos_ray.table import MaskTable

_MOST = 100  # detections of one class in one image


def _places_in_class(keys: list[str]) -> Iterator[int]:
    counts = Counter[str]()
    for key in keys:
        yield counts[key]
        counts[key] += 1


def class_metrics(detections: Mapping[int, MaskTable], truth: Truth) -> dict[str, Any]:
    """In percent: means over the classes that have an object to find, and each one's own."""
    classes = classes_of(truth.dataset)
    keys = {number: name_key(each.name) for number, each in classes.items()}
    overlaps, objects = [], []
    claimed, places, scores, areas = list[str](), list[int](), list[float](), list[int]()
    for image_id in sorted(truth.dataset.images):
        here = truth.dataset.by_image.get(image_id, [])
        objects += here
        if not (found := detections.get(image_id)):
            overlaps.append(np.zeros((0, len(here))))
            continue
        assert found.class_names is not None
        own = [name_key(name) for name in found.class_names]
        alike = np.array(own)[:, None] == np.array([keys[each.category_id] for each in here], str)
        places += (ranks := list(_places_in_class(own)))
        counted = np.array(ranks)[:, None] < _MOST
        overlaps.append(overlaps_of(found, len(found), here, truth) * (alike & counted))
        claimed += own
        scores += found.scores.tolist()
        areas += found.areas.tolist()

    crowd = np.array([truth.is_crowd(each) for each in objects])
    unwanted = np.array([not truth.is_wanted(each) for each in objects])
    ignored = outside(np.array([each.area for each in objects])) | unwanted[:, None]
    matched = match(Pairs.of(overlaps, THRESHOLDS[0]), len(scores), crowd, ignored, THRESHOLDS)
    # The appended row is what index -1, no match, reads.
    useful = np.vstack([~ignored, np.zeros(len(SIZES), bool)])
    true = useful[matched, np.arange(len(SIZES))[:, None]]
    false = (matched < 0) & ~outside(np.array(areas))[..., None]
    order, rank = np.argsort(-np.array(scores), kind="stable"), np.array(places, int)
    order = order[rank[order] < _MOST]
    of_detections = np.array(claimed, str)[order]
    of_objects = np.array([keys[each.category_id] for each in objects])
    rows = {}
    for name in dict.fromkeys(each.name for each in classes.values()):
        wanted = (~ignored[of_objects == name_key(name)]).sum(0)
        if wanted[0]:
            mine = order[of_detections == name_key(name)]
            rows[name] = _figures(true[mine], false[mine], rank[mine], wanted)
    means = {}
    for figure in next(iter(rows.values())):
        values = [row[figure] for row in rows.values() if row[figure] is not None]
        means[figure] = float(np.mean(values)) if values else None
    shown = ("ap", "ap50", "ar100")
    return means | {"classes": {name: {k: row[k] for k in shown} for name, row in rows.items()}}


def _figures(
    true: np.ndarray, false: np.ndarray, rank: np.ndarray, wanted: np.ndarray
) -> dict[str, Any]:
    """Of one class. `true` and `false` are (detections, sizes, thresholds), in falling score."""

    def precisions(case: int) -> list[float]:
        return average_precisions(true[:, case], false[:, case], wanted[case])

    def recall(case: int, most: int) -> float:
        return float(100 * true[rank < most, case].sum(0).mean() / wanted[case])

    aps, sizes = precisions(0), list(enumerate(SIZES))[1:]
    return {
        "ap": float(np.mean(aps)),
        "ap50": aps[0],
        "ap75": aps[5],
        **{f"ap_{s}": float(np.mean(precisions(n))) if wanted[n] else None for n, s in sizes},
        **{f"ar{most}": recall(0, most) for most in (1, 10, _MOST)},
        **{f"ar_{size}": recall(n, _MOST) if wanted[n] else None for n, size in sizes},
    }
