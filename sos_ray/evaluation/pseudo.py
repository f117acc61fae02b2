"""The pseudo-label score of the SOS paper's Table 6."""

import numpy as np

from sos_ray import masks
from sos_ray.errors import InputError
from sos_ray.evaluation.matching import Pairs, harmonic_mean, match
from sos_ray.evaluation.truth import Truth
from sos_ray.formats import coco
from sos_ray.formats.pool import Names

_IOU = 0.5


def image_counts(merged: coco.Dataset, truth: Truth) -> np.ndarray:
    """(images, 3): pseudo annotations, unknown objects, and one-to-one matches between them.

    The images are those that both files list.
    """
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
    shapes = np.array([matrix.shape for matrix in overlaps])
    found, objects = shapes.sum(0)
    neither = np.zeros(objects, bool)
    matched = match(Pairs.of(overlaps, _IOU), found, neither, neither[:, None], np.array([_IOU]))
    owners = np.repeat(np.arange(len(shapes)), shapes[:, 0])
    hits = np.bincount(owners[matched[:, 0, 0] >= 0], minlength=len(shapes))
    return np.column_stack([shapes, hits])


def totals(counts: np.ndarray) -> dict[str, float]:
    found, objects, hits = counts.sum(0).tolist()
    precision, recall = 100 * hits / max(found, 1), 100 * hits / max(objects, 1)
    return {
        "images": len(counts),
        "pseudo": found,
        "objects": objects,
        "matches": hits,
        "per_image": found / len(counts),
        "precision": precision,
        "recall": recall,
        "f1": harmonic_mean(precision, recall),
    }


def intervals(counts: np.ndarray, resamples: int) -> dict[str, list[float]]:
    """95% bootstrap intervals, over images."""
    rng = np.random.default_rng(0)
    drawn = [totals(counts[rng.integers(len(counts), size=len(counts))]) for _ in range(resamples)]
    return {
        f"{key}_interval": np.percentile([each[key] for each in drawn], [2.5, 97.5]).tolist()
        for key in ("precision", "recall", "f1")
    }


def _shared_images(merged: coco.Dataset, truth: coco.Dataset) -> dict[int, int]:
    """The truth's id for each merged image. Names decide, as a run need not have its ids."""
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
