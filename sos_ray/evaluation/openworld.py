"""Open-world mask AP and AR, as the SOS paper reports them. See docs/evaluation.md."""

from collections.abc import Mapping

import numpy as np

from sos_ray import masks
from sos_ray.evaluation.matching import Pairs, harmonic_mean, match
from sos_ray.evaluation.truth import Truth
from sos_ray.formats.coco import Annotation
from sos_ray.table import MaskTable

BUDGETS = {"ldet": 100, "oln": 1500}

_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_SIZES = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}


def open_world_metrics(
    detections: Mapping[int, MaskTable], truth: Truth, budget: str
) -> dict[str, float | None]:
    """In percent. A size's recall is None where the truth has no object of that size."""
    overlaps, scores, objects = [], list[float](), []
    for image_id in sorted(truth.dataset.images):
        here = truth.dataset.by_image.get(image_id, [])
        if found := detections.get(image_id):
            overlaps.append(_overlaps(found, BUDGETS[budget], here, truth))
            scores += found.scores[: BUDGETS[budget]].tolist()
        else:
            overlaps.append(np.zeros((0, len(here))))
        objects += here

    crowd = np.array([truth.is_crowd(each) for each in objects])
    known = np.array([each.category_id in truth.known for each in objects])
    ignored = _outside(np.array([each.area for each in objects])) | (crowd | known)[:, None]
    matched = match(Pairs.of(overlaps, _THRESHOLDS[0]), len(scores), crowd, ignored, _THRESHOLDS)
    lengths = np.array([len(matrix) for matrix in overlaps])
    image_start = np.repeat(np.cumsum(lengths) - lengths, lengths)

    def hits(case: int, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Which detections count, and (detections, thresholds) which of them found an object."""
        # The appended value is what index -1, no match, reads.
        survives = ~np.append(known, False)[matched[:, case, 0]]
        before = np.cumsum(survives) - survives
        counted = survives & (before - before[image_start] < most)
        return counted, np.append(~ignored[:, case], False)[matched[counted, case]]

    def recall(case: int, most: int) -> float | None:
        wanted = int((~ignored[:, case]).sum())
        return 100 * float(hits(case, most)[1].sum(0).mean()) / wanted if wanted else None

    counted, true = hits(0, 100)
    order = np.argsort(-np.array(scores)[counted], kind="stable")
    false = matched[counted, 0] < 0
    wanted = int((~ignored[:, 0]).sum())
    aps = [_precision(t, f, wanted) for t, f in zip(true[order].T, false[order].T, strict=True)]
    ap, ar100 = float(np.mean(aps)), recall(0, 100) or 0.0
    return {
        "ap": ap,
        "ap50": aps[0],
        "ap75": aps[5],
        "ar10": recall(0, 10),
        "ar100": ar100,
        **{f"ar_{size}": recall(case, 100) for case, size in enumerate(_SIZES) if case},
        "f1": harmonic_mean(ap, ar100),
    }


def _overlaps(found: MaskTable, most: int, objects: list[Annotation], truth: Truth) -> np.ndarray:
    """For the first `most` masks. One of which no object's box could hold half is left at 0."""
    around = masks.one_pixel_wider(np.array([each.box for each in objects], float).reshape(-1, 4))
    held = masks.box_intersections(found.boxes[:most], around)
    near = np.flatnonzero((held >= _THRESHOLDS[0] * found.areas[:most, None]).any(1))
    overlaps = np.zeros(held.shape)
    if len(near):
        overlaps[near] = truth.overlaps([found.rle(index) for index in near.tolist()], objects)
    return overlaps


def _outside(areas: np.ndarray) -> np.ndarray:
    """(n, sizes): whether each area lies outside each size range."""
    low, high = np.array(list(_SIZES.values())).T
    return (areas[:, None] < low) | (areas[:, None] > high)


def _precision(true: np.ndarray, false: np.ndarray, wanted: int) -> float:
    """COCO's 101-point average precision, from the detections in falling score."""
    found = np.arange(1, true.sum() + 1)
    precision = found / (found + np.cumsum(false)[true])
    envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
    return 100 * float(envelope[np.searchsorted(found / wanted, _RECALLS)].mean())
