"""`convert` brings other data sets in, and `export` takes labels out."""

from typing import Any

from sos_ray.config import ExportSettings
from sos_ray.errors import InputError
from sos_ray.formats import datasets, exports, pool
from sos_ray.formats.storage import Location, Place, output_file, output_folder
from sos_ray.pipeline import Summary
from sos_ray.pipeline.inputs import read_annotations


def convert(source: Place, out: Place) -> Summary:
    """Write an LVIS or UVO file, or an ADE20K folder, as a COCO file."""
    place = Location.of(source)
    place.reach()
    if place.is_folder():
        target = output_file(out)
        if target.within(place) and target.name.startswith("ADE_"):
            raise InputError(f"{target} would be taken for a file of ADE20K: name it otherwise")
        return {"file": str(target), **datasets.from_ade20k(place, target)}
    target = output_file(out, place)
    return {"file": str(target), **datasets.from_coco_like(read_annotations(place), target)}


def export(file: Place, out: Place, images: Place | None = None, **values: Any) -> Summary:
    """Write a COCO file's masks as polygons. `values` are the `export` settings."""
    settings = ExportSettings.of(values)
    if settings.format == "coco":
        target = output_file(out, file)
        return {"file": str(target), **exports.to_coco(read_annotations(file), target, settings)}
    target, folder = output_folder(out), pool.image_folder(images) if images else None
    if folder and (target.within(folder) or folder.parent.within(target / "images")):
        raise InputError(f"{target} overlaps the image folder {folder}: choose another --out")
    return {
        "folder": str(target),
        **exports.to_yolo(read_annotations(file), target, folder, settings),
    }
