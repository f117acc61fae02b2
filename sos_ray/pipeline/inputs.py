"""Opening the user's annotation file for a stage."""

import logging

from sos_ray.errors import InputError
from sos_ray.formats import coco
from sos_ray.formats.classes import known_ids
from sos_ray.formats.storage import Place

log = logging.getLogger(__name__)


def read_annotations(place: Place | None, known: str | list[str] = "all") -> coco.Dataset:
    """Read it, say what had to be mended, and keep the objects of the `known` classes."""
    if place is None:
        if known not in ("all", "none"):
            raise InputError(f"known is {known}, but there are no annotations: add --annotations")
        return coco.Dataset("")
    dataset = coco.read(place)
    for repair, count in dataset.repairs.items():
        log.warning("%s: %d %s", dataset.source, count, repair)
    if known != "all":
        ids = known_ids(dataset, known)
        dataset.annotations = [each for each in dataset.annotations if each.category_id in ids]
    return dataset
