"""Priors that read annotations: where known objects tend to be, and where unknown ones are."""

from collections.abc import Iterable

import numpy as np
import torch

from sos_ray import masks
from sos_ray.config import LabelSettings
from sos_ray.errors import ImageError, InputError
from sos_ray.formats import annotations, coco, names
from sos_ray.formats.classes import known_ids
from sos_ray.proposals.priors.kinds import Prior
from sos_ray.proposals.records import Prepared
from sos_ray.proposals.sampling import Draws, Prompts, sample_points, shape_prior

_BINS = 64
_MOST_OBJECTS = 100_000


def _centroids(dataset: coco.Dataset, objects: Iterable[coco.Annotation]) -> np.ndarray:
    """(n, 2), as `Prompts.points`."""
    points = []
    for each in objects:
        size = dataset.size(each.image_id)
        left, top, width, height = each.box
        x, y = width / 2, height / 2
        if each.has_mask:
            left, top, pixels = masks.decode_box(each.rle(size))
            if not pixels.size:
                continue
            y, x = np.argwhere(pixels).mean(0) + 0.5
        points.append(((left + x) / size[0], (top + y) / size[1]))
    return np.array(points, np.float32).reshape(-1, 2).clip(0, 1)


def _read(settings: LabelSettings, known: bool) -> coco.Dataset:
    dataset = annotations.read(str(settings.prior.source))
    ids = known_ids(dataset, settings.prior.known)
    dataset.annotations = [
        each
        for each in dataset.annotations
        if not (each.crowd or each.pseudo) and (each.category_id in ids) == known
    ]
    if not dataset.annotations:
        kind = "known" if known else "unknown"
        raise InputError(f"{dataset.source} has no {kind} object: check label.prior_known")
    return dataset


def load_distribution(settings: LabelSettings, device: torch.device) -> Prior:
    dataset = _read(settings, known=True)
    step = -(-len(dataset.annotations) // _MOST_OBJECTS)
    x, y = _centroids(dataset, dataset.annotations[::step]).T
    counts = np.histogram2d(y, x, _BINS, [(0, 1), (0, 1)])[0].astype(np.float32)
    prior = shape_prior(counts, settings.prior.floor, settings.prior.from_minimum)
    spacing = settings.prior.spacing
    return lambda image, draws: Prompts(
        sample_points(prior, settings.prior.prompts, spacing, draws), counts
    )


def load_truth(settings: LabelSettings, device: torch.device) -> Prior:
    """An upper bound for studies: it looks at the objects that are to be found."""
    dataset = _read(settings, known=False)
    ids = {record.name: record.id for record in dataset.images.values()}
    index = names.Index(set(ids))

    def truth(image: Prepared, draws: Draws) -> Prompts:
        if not isinstance(name := index.match({0: image.name or ""})[0], str):
            raise ImageError(f"{dataset.source} does not list it")
        return Prompts(
            _centroids(dataset, dataset.by_image.get(ids[name], ()))[: settings.prior.prompts]
        )

    return truth
