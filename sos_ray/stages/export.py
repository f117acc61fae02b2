"""`export`: labels as polygons, for other tools."""

import logging
import tempfile
from functools import partial
from typing import Any

from sos_ray.config import ExportSettings
from sos_ray.errors import InputError
from sos_ray.formats import coco, exports, pool, results, unreceipted, yolo
from sos_ray.outputs import OutputFile, output_folder
from sos_ray.stages import Summary
from sos_ray.stages.inputs import read_annotations
from sos_ray.storage import Location, Place

log = logging.getLogger(__name__)


def export(
    file: Place,
    out: Place,
    images: Place | None = None,
    merge: dict[str, Any] | None = None,
    **values: Any,
) -> Summary:
    """Write annotations, or a detector's masks, as polygons. `values` are `export` settings.

    `merge` holds that stage's settings, which choose among a detector's masks.
    """
    settings, read = ExportSettings.of(values), partial(_read, file, merge or {})
    if settings.format == "coco":
        target = OutputFile(
            out, annotations=[file], recognise=lambda old: unreceipted.is_coco_output(read(), old)
        )
        return {"file": str(target), **exports.to_coco(read(), target, settings)}
    root, folder = output_folder(out), pool.image_folder(images) if images else None
    if folder and (root.within(folder) or folder.parent.within(root / "images")):
        raise InputError(f"{root} overlaps the image folder {folder}: choose another --out")
    return {"folder": str(root), **yolo.export(read(), root, folder, settings)}


def _read(place: Place, rules: dict[str, Any]) -> coco.Dataset:
    """Of a results file, the masks that `merge` would choose."""
    file = Location.of(place)
    file.reach()
    if file.is_folder() or not results.is_results(file):
        return read_annotations(file)
    from sos_ray.stages.merge import merge

    with tempfile.TemporaryDirectory() as folder:
        summary = merge(file, Location.of(folder) / "merged.json", **rules)
        if left_out := sum(summary["dropped"].values()):
            log.info(
                "%d weak or overlapping results are left out. See merge.min_objectness", left_out
            )
        dataset = coco.read(summary["file"])
    dataset.source = str(file)
    return dataset
