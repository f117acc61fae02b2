"""Opening the user's annotations for a stage."""

import logging

from sos_ray.formats import annotations as annotation_files
from sos_ray.formats import coco, unreceipted
from sos_ray.formats.classes import keep_known
from sos_ray.outputs import Recogniser
from sos_ray.storage import Place

log = logging.getLogger(__name__)


def read_annotations(place: Place | None, known: str | list[str] = "all") -> coco.Dataset:
    """Read it, say what had to be mended, and keep the objects of the `known` classes."""
    dataset = coco.Dataset("") if place is None else annotation_files.read(place)
    for repair, count in dataset.repairs.items():
        log.warning("%s: %d %s", dataset.source, count, repair)
    return keep_known(dataset, known)


def made_from(annotations: Place | None) -> Recogniser:
    """Tells a COCO file that was made from these annotations, and holds nothing else of value."""
    return lambda file: unreceipted.is_coco_output(
        annotation_files.read(annotations) if annotations else coco.Dataset(""), file
    )
