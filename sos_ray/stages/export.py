"""`export`: labels as polygons, or a model as ONNX, for other tools."""

import logging
import tempfile
from functools import partial
from typing import Any

from sos_ray.config import ExportSettings, PredictSettings
from sos_ray.config.train import DETECTORS
from sos_ray.errors import InputError
from sos_ray.formats import coco, exports, pool, results, unreceipted, yolo
from sos_ray.outputs import OutputFile, output_folder
from sos_ray.stages import Summary
from sos_ray.stages.inputs import read_annotations
from sos_ray.storage import Location, Place
from sos_ray.store import model as model_folder

log = logging.getLogger(__name__)


def export(
    file: Place,
    out: Place,
    images: Place | None = None,
    merge: dict[str, Any] | None = None,
    **values: Any,
) -> Summary:
    """Write annotations, or a detector's masks, as polygons, or a model as ONNX.

    `values` are the `export` settings. `merge` holds that stage's settings, which choose among a
    detector's masks.
    """
    settings, read = ExportSettings.of(values), partial(_read, file, merge or {})
    if settings.format == "onnx":
        return _to_onnx(file, out, settings)
    if settings.format == "coco":
        target = OutputFile(
            out, annotations=[file], recognise=lambda old: unreceipted.is_coco_output(read(), old)
        )
        return {"file": str(target), **exports.to_coco(read(), target, settings)}
    root, folder = output_folder(out), pool.image_folder(images) if images else None
    if folder and (root.within(folder) or folder.parent.within(root / "images")):
        raise InputError(f"{root} overlaps the image folder {folder}: choose another --out")
    return {"folder": str(root), **yolo.export(read(), root, folder, settings)}


def _to_onnx(model: Place, out: Place, settings: ExportSettings) -> Summary:
    file = model_folder.weights_file(model)
    names = model_folder.describe(file, *DETECTORS).class_names
    target = OutputFile(out, file)
    from sos_ray.models.mmdet.inference import Stored
    from sos_ray.models.mmdet.onnx_file import onnx_file

    stored = Stored.load(file, PredictSettings(min_score=settings.min_score))
    if stored.tile:
        log.warning("The file does not tile: give it pieces of about %d px a side", stored.tile)
    target.write(data := onnx_file(stored))
    return {"file": str(target), "megabytes": len(data) / 1e6, "classes": names}


def _read(place: Place, rules: dict[str, Any]) -> coco.Dataset:
    """Of a results file, the masks that `merge` would choose."""
    file = Location.of(place)
    file.reach()
    if model_folder.is_ours(file) or (file.is_folder() and (file / model_folder.WEIGHTS).is_file()):
        raise InputError(f"{file} is a model, which is exported with --format onnx")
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
