"""The VGG Image Annotator, versions 1 and 2: exported JSON or CSV, or a saved project."""

import csv
import io
import re
from collections import Counter
from typing import Any

import msgspec

from sos_ray.errors import InputError
from sos_ray.formats import coco, jsonio
from sos_ray.formats.importers import draft
from sos_ray.formats.importers.folder import Folder, each
from sos_ray.storage import Location

_PROJECT = "_via_img_metadata"
_CLASS_WORDS = ("class", "label", "category", "type", "name", "object")  # the likeliest first
_COLUMNS = ("filename", "file_size", "region_shape_attributes", "region_attributes")


class _Region(msgspec.Struct):
    shape_attributes: dict[str, Any] = {}
    region_attributes: dict[str, Any] | None = None


class _Entry(msgspec.Struct):
    filename: str
    regions: list[_Region | None] | dict[str, _Region | None] | None = None  # VIA 1 has a dict

    def drawn(self) -> list[_Region]:
        regions = self.regions.values() if isinstance(self.regions, dict) else self.regions or ()
        return [region for region in regions if region and region.shape_attributes]


class _Attribute(msgspec.Struct):
    options: dict[str, Any] = {}  # descriptions, by id


class _Attributes(msgspec.Struct):
    region: dict[str, _Attribute] = {}


def recognises(parts: coco.Parts) -> bool:
    if _PROJECT in parts:
        return True
    first = bytes(next(iter(parts.values()), b""))
    return first.startswith(b"{") and b'"filename"' in first and b'"regions"' in first


def read_json(file: Location, parts: coco.Parts) -> draft.Draft:
    attributes = _Attributes()
    if _PROJECT in parts:
        written = parts.get("_via_attributes", b"{}")
        attributes = jsonio.parse(written, _Attributes, f"{file}: _via_attributes")
        parts = jsonio.parse(parts[_PROJECT], coco.Parts, f"{file}: {_PROJECT}")
    entries = [jsonio.parse(raw, _Entry, f"{file}: {key}") for key, raw in parts.items()]
    return _read(file, entries, attributes)


def read_csv(file: Location) -> draft.Draft:
    """A row for each region."""
    text = str(jsonio.read_text(file), "utf-8").lstrip().removeprefix("#")
    header = re.match(r'"?#?filename"?([,;\t])', text, re.IGNORECASE)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=header[1] if header else ",")
    titles = [title.strip("# ").lower() for title in next(rows, [])]
    if missing := [column for column in _COLUMNS if column not in titles]:
        raise InputError(f"{file} is not VIA's CSV: its first line has no column {missing[0]}")
    regions: dict[tuple[str, str], list[_Region | None]] = {}
    for row in (row for row in rows if "".join(row).strip()):
        where = f"{file}, line {rows.line_num}"
        if len(row) < len(titles):
            raise InputError(f"{where} has {len(row)} columns, not {len(titles)}")
        name, length, *cells = (row[titles.index(column)].strip() for column in _COLUMNS)
        if not (name and cells[0]):
            raise InputError(f"{where} lacks its filename or its region_shape_attributes")
        shape, values = (jsonio.parse(cell or "{}", dict[str, Any], where) for cell in cells)
        regions.setdefault((name, length), []).append(_Region(shape, values))
    return _read(file, [_Entry(name, drawn) for (name, _), drawn in regions.items()], _Attributes())


def _read(file: Location, entries: list[_Entry], attributes: _Attributes) -> draft.Draft:
    found = draft.Draft(file, files=[file])
    keys = _class_keys([region for entry in entries for region in entry.drawn()], found.repairs)
    sizes = each(Folder.around(file).size, (entry.filename for entry in entries))
    for entry, size in zip(entries, sizes, strict=True):
        objects = []
        for place, region in enumerate(entry.drawn(), 1):
            with draft.naming(f"{file}: {entry.filename}, region {place}"):
                shape = _shape(region.shape_attributes)
            if shape is None:
                found.repairs[draft.NO_AREA] += 1
            else:
                objects.append((_class(region, keys, attributes), shape))
        found.add(entry.filename, size, objects, file)
    return found


def _values(region: _Region) -> dict[str, list[str]]:
    """Its attributes that are filled in. A checkbox has a value for each tick."""
    filled = {}
    for key, value in (region.region_attributes or {}).items():
        if isinstance(value, dict):
            value = [option for option, ticked in value.items() if ticked]
        items = value if isinstance(value, list) else [value]
        if texts := [text for item in items if item is not None and (text := str(item).strip())]:
            filled[key] = texts
    return filled


def _class_keys(regions: list[_Region], repairs: Counter[str]) -> list[str]:
    """The attributes that hold the class. VIA leaves their names to its user."""
    filled = list(map(_values, regions))
    counts = Counter(key for values in filled for key in values)
    keys = sorted(counts, key=lambda key: (-counts[key], key))
    for word in _CLASS_WORDS:
        if named := [key for key in keys if key.strip().lower() == word]:
            return named
    if all(len(values) <= 1 for values in filled):
        return keys
    likely = (key for word in _CLASS_WORDS for key in keys if word in key.lower())
    key = next(likely, keys[0])
    note = f"regions classed by their attribute {key!r}. To choose another, name it `class`"
    repairs[note] += counts[key]
    return [key]


def _class(region: _Region, keys: list[str], attributes: _Attributes) -> str:
    values = _values(region)
    if (key := next((key for key in keys if key in values), None)) is None:
        return draft.UNNAMED
    options = attributes.region.get(key, _Attribute()).options
    # An option whose id is a bare number says what it is in its description.
    named = (
        (each.isdigit() and str(options.get(each) or "").strip()) or each for each in values[key]
    )
    return "+".join(sorted(named))


def _shape(written: dict[str, Any]) -> draft.Shape | None:
    """None for one without an area."""

    def field(key: str, kind: Any = float) -> Any:
        try:
            return msgspec.convert(written.get(key), kind, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(f"its {key} is missing or wrong: {error}") from error

    match kind := written.get("name"):
        case "point":
            return None
        case "rect":
            x, y = field("x"), field("y")
            return draft.box([x, y, x + field("width"), y + field("height")])
        case "polygon" | "polyline":
            xs, ys = field("all_points_x", list[float]), field("all_points_y", list[float])
            if len(xs) != len(ys):
                raise ValueError(f"it has {len(xs)} all_points_x and {len(ys)} all_points_y")
            if kind == "polyline" and len(xs) < 3:
                return None
            outline = [value for point in zip(xs, ys, strict=True) for value in point]
        case "circle":
            outline = draft.ellipse(field("cx"), field("cy"), field("r"), field("r"))
        case "ellipse":
            radians = field("theta", float | None) or 0
            outline = draft.ellipse(field("cx"), field("cy"), field("rx"), field("ry"), radians)
        case _:
            raise ValueError(f"its shape {kind!r} is not known")
    return draft.polygons([outline])
