"""The pseudo-label score of the SOS paper's Table 6, and the same by class."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from sos_ray import masks
from sos_ray.errors import InputError
from sos_ray.evaluation.matching import Pairs, harmonic_mean, match
from sos_ray.evaluation.truth import Truth
from sos_ray.formats import coco, names
from sos_ray.formats.classes import name_key

_IOU = 0.5
_SAME_OBJECT = 0.5  # IoU


@dataclass(frozen=True)
class Counts:
    """Each count is three numbers: pseudo annotations, objects to find, and matches."""

    by_image: np.ndarray  # (images, 3)
    by_class: dict[str, np.ndarray]  # empty where no pseudo annotation has a class
    pseudo: list[coco.Annotation]  # those that were counted
    objects: list[coco.Annotation]  # of the truth, to be found
    matches: np.ndarray  # for each of `pseudo`, an index into `objects`, or -1
    true_ids: dict[int, int]  # of the images that were counted, by their id in the merged file


def count(merged: coco.Dataset, truth: Truth, by_class: bool = True) -> Counts:
    """Match one to one. With `by_class`, one that has a class matches only an object of it.

    The images are those that both files list. An object that is among the originals of `merged`
    is known, whatever its class: it was not there to be found.
    """
    ours, theirs = _class_names(merged, truth.dataset)
    ours = ours if by_class else dict.fromkeys(ours, "")
    overlaps, claimed, true = [], list[str](), list[str]()
    counted, objects = list[coco.Annotation](), list[coco.Annotation]()
    true_ids = _shared_images(merged, truth.dataset)
    for image_id, true_id in true_ids.items():
        pseudo, wanted = _to_match(merged, image_id, truth, true_id)
        pseudo.sort(key=lambda each: (not ours[each.category_id], -each.score))
        rows = np.array([ours[each.category_id] for each in pseudo], object)[:, None]
        columns = np.array([theirs[each.category_id] for each in wanted], object)
        rles = [each.rle(truth.dataset.size(true_id)) for each in pseudo]
        overlaps.append(truth.overlaps(rles, wanted) * ((rows == columns) | (rows == "")))
        claimed.extend(rows[:, 0])
        true.extend(columns)
        counted += pseudo
        objects += wanted
    neither = np.zeros(len(true), bool)
    pairs = Pairs.of(overlaps, _IOU)
    matches = match(pairs, len(claimed), neither, neither[:, None], np.array([_IOU]))[:, 0, 0]
    hits = matches >= 0
    shapes = np.array([matrix.shape for matrix in overlaps])
    owners = np.repeat(np.arange(len(shapes)), shapes[:, 0])
    by_image = np.column_stack([shapes, np.bincount(owners[hits], minlength=len(shapes))])
    classes = _by_class(claimed, true, hits) if any(claimed) else {}
    return Counts(by_image, classes, counted, objects, matches, true_ids)


def _class_names(merged: coco.Dataset, truth: coco.Dataset) -> tuple[dict[int, str], ...]:
    """By category id, for each file, in the truth's spelling.

    It is empty for a category of `merged` that stands for no class: one of which neither file has
    an object.
    """
    spellings: dict[str, str] = {}

    def spelt(category: dict[str, object]) -> str:
        name = str(category["name"]) or "object"
        return spellings.setdefault(name_key(name), name)

    theirs = {each["id"]: spelt(each) for each in truth.categories}
    ours = {each["id"]: spelt(each) for each in merged.categories}
    classes = {theirs[each.category_id] for each in truth.annotations}
    classes |= {ours[each.category_id] for each in merged.annotations if not each.pseudo}
    classes -= {coco.PSEUDO_CATEGORY}
    return {number: name if name in classes else "" for number, name in ours.items()}, theirs


def _to_match(
    merged: coco.Dataset, image_id: int, truth: Truth, true_id: int
) -> tuple[list[coco.Annotation], list[coco.Annotation]]:
    """One image's pseudo annotations, and its objects to find."""
    record = truth.dataset.images[true_id]
    record.size = record.size or merged.images[image_id].size  # VIA's files give none
    size, annotations = truth.dataset.size(true_id), merged.by_image.get(image_id, ())
    pseudo = [each for each in annotations if each.pseudo]
    own = [each for each in annotations if not each.pseudo and not each.crowd]
    if (pseudo or own) and (merged.images[image_id].size or size) != size:
        name = merged.images[image_id].name
        raise InputError(f"{name} has another size in {truth.dataset.source}")
    objects = truth.dataset.by_image.get(true_id, [])
    if own and any(map(truth.is_wanted, objects)):
        objects = _not_annotated(objects, own, size)
    return pseudo, list(filter(truth.is_wanted, objects))


def _by_class(claimed: list[str], true: list[str], hits: np.ndarray) -> dict[str, np.ndarray]:
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3, int))
    for name, hit in zip(claimed, hits.tolist(), strict=True):
        counts[name] += 1, 0, hit
    for name in true:
        counts[name][1] += 1
    return {name: counts[name] for name in sorted(counts) if name}


def _not_annotated(
    objects: list[coco.Annotation], originals: list[coco.Annotation], size: tuple[int, int]
) -> list[coco.Annotation]:
    """Each original accounts for the one object that it overlaps most, if it is that object."""
    ours, theirs = (np.array([a.box for a in each], float) for each in (originals, objects))
    overlaps = masks.iou(ours, theirs)
    for row, column in np.argwhere(overlaps >= _SAME_OBJECT):
        if (original := originals[row]).has_mask and (each := objects[column]).has_mask:
            overlaps[row, column] = masks.iou([original.rle(size)], [each.rle(size)])[0, 0]
    taken = set(overlaps.argmax(1)[overlaps.max(1) >= _SAME_OBJECT].tolist())
    return [each for index, each in enumerate(objects) if index not in taken]


def rates(found: int, objects: float, hits: float) -> dict[str, float]:
    precision, recall = 100 * hits / max(found, 1), 100 * hits / max(objects, 1)
    return {"precision": precision, "recall": recall, "f1": harmonic_mean(precision, recall)}


def figures(counts: np.ndarray) -> dict[str, float]:
    """For one of `Counts`' triples."""
    found, objects, hits = counts.tolist()
    return {"pseudo": found, "objects": objects, "matches": hits} | rates(found, objects, hits)


def totals(by_image: np.ndarray) -> dict[str, float]:
    per_image = float(by_image[:, 0].mean())
    return {"images": len(by_image), "per_image": per_image} | figures(by_image.sum(0))


def intervals(counts: np.ndarray, resamples: int) -> dict[str, list[float]]:
    """95% bootstrap intervals, over images."""
    from scipy.stats import bootstrap

    keys = "precision", "recall", "f1"

    def resampled(images: np.ndarray) -> list[float]:
        return [totals(counts[images])[key] for key in keys]

    # SciPy wants two observations. One image taken twice gives the same figures.
    images = np.arange(max(2, len(counts))) % len(counts)
    options = {"n_resamples": resamples, "batch": 10, "vectorized": False, "method": "percentile"}
    low, high = bootstrap([images], resampled, rng=0, **options).confidence_interval
    return {f"{key}_interval": [float(low[n]), float(high[n])] for n, key in enumerate(keys)}


def _shared_images(merged: coco.Dataset, truth: coco.Dataset) -> dict[int, int]:
    """The truth's id for each merged image. Names decide, as a run need not have its ids."""
    ids = {name: image_id for image_id, name in merged.names.items()}
    same = {i: i for i, name in truth.names.items() if i in merged.images and ids.get(name) == i}
    matches = names.match(truth.names, ids)
    shared = {ids[name]: i for i, name in matches.items() if isinstance(name, str)} | same
    if not shared:
        raise InputError(f"{merged.source} and {truth.source} have no image in common")
    return shared
