"""Open-world mask AP and AR, as the SOS paper reports them. See docs/evaluation.md."""

from collections.abc import Mapping

import numpy as np

from sos_ray.evaluation.curves import SIZES, THRESHOLDS, average_precisions, outside, overlaps_of
from sos_ray.evaluation.matching import Pairs, harmonic_mean, match
from sos_ray.evaluation.truth import Truth
from sos_ray.table import MaskTable

BUDGETS = {"ldet": 100, "oln": 1500}


def open_world_metrics(
    detections: Mapping[int, MaskTable], truth: Truth, budget: str
) -> dict[str, float | None]:
    """In percent. A size's recall is None where the truth has no object of that size."""
    overlaps, scores, objects = [], list[float](), []
    for image_id in sorted(truth.dataset.images):
        here = truth.dataset.by_image.get(image_id, [])
        if found := detections.get(image_id):
            overlaps.append(overlaps_of(found, BUDGETS[budget], here, truth))
            scores += found.scores[: BUDGETS[budget]].tolist()
        else:
            overlaps.append(np.zeros((0, len(here))))
        objects += here

    crowd = np.array([truth.is_crowd(each) for each in objects])
    known = np.array([each.category_id in truth.known for each in objects])
    ignored = outside(np.array([each.area for each in objects])) | (crowd | known)[:, None]
    matched = match(Pairs.of(overlaps, THRESHOLDS[0]), len(scores), crowd, ignored, THRESHOLDS)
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
    aps = average_precisions(true[order], false[order], wanted)
    ap, ar100 = float(np.mean(aps)), recall(0, 100) or 0.0
    return {
        "ap": ap,
        "ap50": aps[0],
        "ap75": aps[5],
        "ar10": recall(0, 10),
        "ar100": ar100,
        **{f"ar_{size}": recall(case, 100) for case, size in enumerate(SIZES) if case},
        "f1": harmonic_mean(ap, ar100),
    }
