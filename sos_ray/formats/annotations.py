"""A user's annotations, in whichever format they are: COCO, VIA, LabelMe, YOLO or Pascal VOC."""

import hashlib

import msgspec

from sos_ray.errors import InputError
from sos_ray.formats import coco
from sos_ray.formats.importers import labelme, via, voc, yolo
from sos_ray.formats.importers.draft import Draft
from sos_ray.formats.importers.folder import Folder, suffix
from sos_ray.formats.importers.yolo_layout import DESCRIPTIONS
from sos_ray.formats.yolo import is_export
from sos_ray.storage import Location, Place


def read(place: Place) -> coco.Dataset:
    source = Location.of(place)
    if spread := _spread_over_files(source):
        return spread.dataset()
    if suffix(source.name) == ".xml":
        return voc.read_file(source).dataset()
    if suffix(source.name) == ".csv":
        return via.read_csv(source).dataset()
    parts = coco.read_parts(source)
    if "images" not in parts:
        if labelme.recognises(parts):
            return labelme.read_file(source).dataset()
        if via.recognises(parts):
            return via.read_json(source, parts).dataset()
        if {"project", "file", "metadata"} <= parts.keys():
            raise InputError(f"{source} is a project of VIA 3. Only VIA 1 and VIA 2 are read")
    return coco.from_parts(parts, source)


def digest(place: Place) -> str:
    """It changes whenever the annotations do. Where they are one file, it is that file's SHA-256.

    Other files in a folder of annotations, such as a merged file, play no part in it.
    """
    source = Location.of(place)
    if spread := _spread_over_files(source):
        return hashlib.sha256(msgspec.json.encode(spread.parts())).hexdigest()
    source.require_file()
    return source.sha256()


def _spread_over_files(source: Location) -> Draft | None:
    """None where `source` is one file that holds all of the annotations."""
    source.reach()
    if source.is_folder():
        return _in_folder(source)
    if suffix(source.name) in (".yaml", ".yml"):
        return yolo.read_description(source, source)
    if source.name.lower() in yolo.CLASS_LISTS:
        source.require_file()
        return yolo.read_folder(source, Folder.of(source.parent))
    return None


def _in_folder(source: Location) -> Draft:
    folder = Folder.of(source)
    drawn, boxed = folder.documents(".json", labelme.parse), folder.documents(".xml", voc.parse)
    description = next((name for name in DESCRIPTIONS if name in folder.names), None)
    if description and (drawn.by_name or boxed.by_name) and is_export(source / description):
        description = None  # it was made from them
    examples = {
        "LabelMe": next(iter(drawn.by_name), None),
        "Pascal VOC": next(iter(boxed.by_name), None),
        "YOLO": description or next(iter(yolo.class_lists(folder)), None),
    }
    kinds = [f"{kind} ({name})" for kind, name in examples.items() if name]
    if len(kinds) > 1:
        raise InputError(
            f"{source} holds annotations of {' and of '.join(kinds)}. Give a folder with one kind, "
            "or YOLO's data.yaml or classes.txt itself"
        )
    if description:
        return yolo.read_description(source, source / description)
    if examples["YOLO"]:
        return yolo.read_folder(source, folder)
    # A damaged file of the other kind is none of these annotations.
    if drawn.error and not boxed.by_name:
        raise drawn.error
    if boxed.error and not drawn.by_name:
        raise boxed.error
    if drawn.by_name:
        return labelme.read(source, folder, drawn.by_name)
    if boxed.by_name:
        return voc.read(source, folder, boxed.by_name)
    raise InputError(
        f"{source} holds no LabelMe JSON, no Pascal VOC XML, and no data.yaml or classes.txt of "
        "YOLO. For COCO or VIA, name the file itself"
    )
