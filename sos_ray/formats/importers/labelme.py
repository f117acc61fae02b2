"""LabelMe: a JSON file for each image."""

import base64
import math
import posixpath
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from sos_ray import masks
from sos_ray.errors import ImageError, InputError
from sos_ray.formats import coco, images, jsonio, shapes
from sos_ray.formats.importers import draft
from sos_ray.formats.importers.folder import Folder
from sos_ray.storage import Location

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_POLYGONS = ("polygon", "oriented_rectangle", "rotation")


class _Shape(msgspec.Struct):
    points: list[tuple[float, float]]
    label: str | int | None = None
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: str | None = None  # a PNG of just its box, in base64


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None
    image_data: str | None = None


@dataclass
class Document:
    image: str
    size: images.Size | None
    shapes: list[_Shape]


def recognises(parts: coco.Parts) -> bool:
    return "shapes" in parts and "imagePath" in parts


def parse(file: Location) -> Document | None:
    """None for JSON of another kind."""
    text = jsonio.read_text(file)
    is_object = bytes(text[:100]).lstrip().startswith(b"{")
    parts = jsonio.parse(text, coco.Parts if is_object else msgspec.Raw, file)
    if not (is_object and recognises(parts)):
        return None
    content = jsonio.parse(text, _File, file)
    size = shapes.image_size(content.image_width, content.image_height, file)
    if size is None and content.image_data:
        with draft.naming(str(file)):
            size = _picture(content.image_data, "imageData").size
    image = (content.image_path or "").replace("\\", "/")
    return Document(image or f"{posixpath.splitext(file.name)[0]}.jpg", size, content.shapes)


def read(source: Location, folder: Folder, documents: dict[str, Document]) -> draft.Draft:
    found = draft.Draft(source, repairs=folder.repairs)
    for name, document in documents.items():
        file, written = folder.location / name, document.image
        if "/" in written and ":" not in written:  # it starts from the JSON file's folder
            written = posixpath.normpath(posixpath.join(posixpath.dirname(name), written))
        image = folder.image_of(name, written)
        size = document.size or folder.size(image)
        objects = []
        for (label, _), pieces in _objects(document.shapes, found.repairs).items():
            with draft.naming(f"{file}: a shape labeled {label}"):
                objects.append((label, _joined(pieces, size)))
        found.add(image, size, objects, file)
        found.files.append(file)
    return found


def _objects(drawn: list[_Shape], repairs: Counter[str]) -> dict[tuple[str, Any], list[_Shape]]:
    """Shapes are one object where they share both a label and a group."""
    groups = defaultdict(list)
    for place, shape in enumerate(drawn):
        if shape.shape_type in _WITHOUT_AREA:
            repairs[draft.NO_AREA] += 1
            continue
        label = "" if shape.label is None else str(shape.label).strip()
        group = place if shape.group_id in (None, "") else str(shape.group_id)
        groups[label or draft.UNNAMED, group].append(shape)
    return groups


def _joined(pieces: list[_Shape], size: images.Size | None) -> draft.Shape:
    outlines = [_outline(piece) for piece in pieces if piece.shape_type != "mask"]
    if all(piece.shape_type == "rectangle" for piece in pieces):
        return draft.box([value for outline in outlines for value in outline])
    shape = draft.polygons(outlines) if outlines else {}
    if len(outlines) == len(pieces):
        return shape
    if size is None:
        raise ValueError("its mask needs the file's imageWidth and imageHeight")
    rles = [_mask(piece, size) for piece in pieces if piece.shape_type == "mask"]
    rles.append(masks.to_rle([each for each in outlines if len(each) >= 6], size[1], size[0]))
    return {"segmentation": masks.union(rles)}


def _outline(shape: _Shape) -> list[float]:
    kind, flat = shape.shape_type or "polygon", [value for xy in shape.points for value in xy]
    if kind in _POLYGONS:
        return flat
    if kind not in ("rectangle", "circle"):
        raise ValueError(f"its shape_type {kind!r} is not known")
    if len(shape.points) not in ((2,) if kind == "circle" else (2, 4)):
        raise ValueError(f"a {kind} takes 2 points, and it has {len(shape.points)}")
    if kind == "rectangle":
        return masks.rectangle(draft.box(flat)["bbox"])[0]
    radius = math.dist(*shape.points)
    return draft.ellipse(*shape.points[0], radius, radius)


def _mask(shape: _Shape, size: images.Size) -> masks.Rle:
    if not (shape.mask and shape.points):
        raise ValueError("it is of the type mask, and lacks its `mask` or its `points`")
    (width, height), patch = size, np.asarray(_picture(shape.mask, "its mask")).max(2) > 0
    left, top, _, _ = map(round, shapes.check_box([*shape.points[0], 0, 0]))
    inside = patch[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    return masks.encode_box(max(left, 0), max(top, 0), inside, height, width)


def _picture(text: str, what: str) -> Image.Image:
    try:
        return images.decode(base64.b64decode(text)).image
    except (ImageError, ValueError) as error:
        raise ValueError(f"{what} is not an image in base64: {error}") from error


def read_file(file: Location) -> draft.Draft:
    if (document := parse(file)) is None:
        raise InputError(f"{file} is not a LabelMe file")
    return read(file, Folder.around(file), {file.name: document})
