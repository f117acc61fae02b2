"""The pseudo-label score of the SOS paper's Table 6."""

import numpy as np

from sos_ray import masks
from sos_ray.errors import InputError
from sos_ray.evaluation.matching import Pairs, harmonic_mean, match
from sos_ray.evaluation.truth import Truth
from sos_ray.formats import coco
from sos_ray.formats.pool import Names

_IOU = 0.5


def pseudo_label_score(merged: coco.Dataset, truth: Truth) -> dict[str, float]:
    """Match pseudo annotations one to one with unknown objects, on the images that both files list."""
    overlaps = []
    for image_id, true_id in _shared_images(merged, truth.dataset).items():
        size = truth.dataset.size(true_id)
        pseudo = [each for each in merged.by_image.get(image_id, ()) if each.pseudo]
        if pseudo and merged.size(image_id) != size:
            name = merged.images[image_id].name
            raise InputError(f"{name} has another size in {truth.dataset.source}")
        pseudo.sort(key=lambda each: -each.score)
        wanted = filter(truth.is_wanted, truth.dataset.by_image.get(true_id, ()))
        overlaps.append(masks.iou([p.rle(size) for p in pseudo], list(map(truth.rle, wanted))))
    found, objects = (sum(matrix.shape[axis] for matrix in overlaps) for axis in (0, 1))
    neither = np.zeros(objects, bool)
    matched = match(Pairs.of(overlaps, _IOU), found, neither, neither[:, None], np.array([_IOU]))
    hits = int((matched >= 0).sum())
    precision, recall = 100 * hits / max(found, 1), 100 * hits / max(objects, 1)
    return {
        "images": len(overlaps),
        "pseudo": found,
        "objects": objects,
        "matches": hits,
        "per_image": found / len(overlaps),
        "precision": precision,
        "recall": recall,
        "f1": harmonic_mean(precision, recall),
    }


def _shared_images(merged: coco.Dataset, truth: coco.Dataset) -> dict[int, int]:
    """The truth's id for each merged image. Names decide, as a run need not know the truth's ids."""
    shared = {
        image_id: image_id
        for image_id, record in merged.images.items()
        if image_id in truth.images and truth.images[image_id].name == record.name
    }
    ids = {record.name: i for i, record in merged.images.items() if i not in shared}
    others = (record for record in truth.images.values() if record.id not in shared)
    for true_id, name in Names(ids).match(others).items():
        if isinstance(name, str):
            shared[ids[name]] = true_id
    if not shared:
        raise InputError(f"{merged.source} and {truth.source} have no image in common")
    return shared
