"""Pascal VOC: an XML file for each image.

Its development kit counts pixels from 1, and a box includes its last pixel.
"""

import posixpath
from dataclasses import dataclass
from itertools import count, takewhile
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from sos_ray.errors import InputError
from sos_ray.formats import images, shapes
from sos_ray.formats.importers import draft
from sos_ray.formats.importers.folder import IMAGE_SUFFIXES, Folder, suffix
from sos_ray.storage import Location


@dataclass
class Document:
    image: str
    size: images.Size | None
    objects: list[tuple[str, draft.Shape]]


def parse(file: Location) -> Document | None:
    """None for XML of another kind."""
    try:
        root = ElementTree.fromstring(file.read_input().lstrip())
    except DefusedXmlException as error:
        raise InputError(f"{file} declares XML entities, which are not read") from error
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{file} is not complete, valid XML in UTF-8: {error}") from error
    if root.tag != "annotation":
        return None
    with draft.naming(str(file)):
        sides = "size/width", "size/height"
        width, height = (_number(root, side) if _text(root, side) else 0 for side in sides)
    objects = []
    for place, item in enumerate(root.findall("object"), 1):
        with draft.naming(f"{file}: object {place}"):
            objects.append((_text(item, "name") or draft.UNNAMED, _shape(item)))
    return Document(_image(root, file), shapes.image_size(width, height, file), objects)


def read(source: Location, folder: Folder, documents: dict[str, Document]) -> draft.Draft:
    found = draft.Draft(source, repairs=folder.repairs)
    for name, document in documents.items():
        file, image = folder.location / name, folder.image_of(name, document.image)
        found.add(image, document.size or folder.size(image), document.objects, file)
        found.files.append(file)
    return found


def read_file(file: Location) -> draft.Draft:
    if (document := parse(file)) is None:
        raise InputError(f"{file} is not a Pascal VOC file: its root is not <annotation>")
    return read(file, Folder.around(file), {file.name: document})


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _number(element: Element, path: str) -> float:
    text = _text(element, path)
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{path} is {text!r}, not a number" if text else f"no {path}") from None


def _image(root: Element, file: Location) -> str:
    """Early versions of labelImg leave the extension out of `filename`, but not out of `path`."""
    name = _text(root, "filename").replace("\\", "/") or posixpath.splitext(file.name)[0]
    if suffix(name) in IMAGE_SUFFIXES:
        return name
    path = _text(root, "path")
    return name + (posixpath.splitext(path)[1] if suffix(path) in IMAGE_SUFFIXES else ".jpg")


def _shape(item: Element) -> draft.Shape:
    difficult = {"difficult": 1} if _text(item, "difficult").lower() in ("1", "true") else {}
    numbers = takewhile(lambda n: _text(item, f"polygon/x{n}"), count(1))
    outline = [_number(item, f"polygon/{axis}{n}") - 1 for n in numbers for axis in "xy"]
    if len(outline) >= 6:
        return draft.polygons([outline]) | difficult
    corners = [_number(item, f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")]
    x, y, width, height = draft.box(corners)["bbox"]
    # A minimum of 0 is a tool's way to reach the edge, not a pixel beyond it.
    left, top = (max(each - 1, min(each, 0)) for each in (x, y))
    return draft.box([left, top, x + width, y + height]) | difficult
