"""Opening the user's annotation file for a stage."""

import logging

from sos_ray.formats import coco
from sos_ray.formats.storage import Place

log = logging.getLogger(__name__)


def read_annotations(place: Place) -> coco.Dataset:
    """Read it, and say what had to be mended."""
    dataset = coco.read(place)
    for repair, count in dataset.repairs.items():
        log.warning("%s: %d %s", dataset.source, count, repair)
    return dataset
