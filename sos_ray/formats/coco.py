"""COCO annotation files, as annotation tools really write them.

Annotations stay as slices of the file's bytes until they are needed, so that a file of COCO's size
takes little more memory than its length.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec import Raw

from sos_ray import masks
from sos_ray.errors import InputError
from sos_ray.formats import jsonio, shapes
from sos_ray.storage import Location, Place

PSEUDO_CATEGORY = "pseudo object"
CONFIRMED = "confirmed_by_person"

Id = int | str
"""An id as a file writes it. Within sos-ray, each stands as its `id_number`."""

Parts = dict[str, Raw]
"""The values of a JSON object, as yet unread."""

_MAX_ID = 2**63
_NOTHING = Raw(b"null")


def id_number(written: Id) -> int:
    if type(written) is int and -_MAX_ID < written < _MAX_ID:
        return written
    if isinstance(written, str) and not re.fullmatch(r"-?[0-9]{1,18}(\.0*)?", written):
        return jsonio.stable_id(f"id {written}")
    number = int(written.partition(".")[0] if isinstance(written, str) else written)
    return number if abs(number) < _MAX_ID else jsonio.stable_id(f"id {written}")


def kept_id(written: Id) -> Id:
    """The id to write back. `"7"` is just 7, but `"007"` and `"frame_a"` are names."""
    return number if str(number := id_number(written)) == written else written


class ImageRecord(msgspec.Struct, gc=False):
    id: int
    written_id: Id
    name: str
    size: tuple[int, int] | None  # width and height
    raw: Raw

    def fields(self) -> dict[str, Any]:
        """The record as written, with what pycocotools needs."""
        size = dict(zip(("width", "height"), self.size or (), strict=False))
        known = {"id": self.written_id, "file_name": self.name}
        return msgspec.json.decode(self.raw) | known | size


class _ImageFields(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None


class _AnnotationFields(msgspec.Struct, gc=False):
    image_id: Id
    id: Id | None = None
    category_id: Id | None = None
    iscrowd: int | bool | None = None
    area: float | None = None
    bbox: list[float] | None = None
    segmentation: shapes.Written = None
    pseudo: bool | None = None
    confirmed_by_person: bool | None = None
    score: float | None = None
    segments_info: Raw = _NOTHING


class _PlainFields(_AnnotationFields, gc=False):
    """Decodes strictly only where the annotation can be copied as it is."""

    image_id: int
    id: int
    category_id: int
    iscrowd: int
    area: float
    bbox: list[float]
    segmentation: list[list[float]] | shapes.RleFields  # type: ignore[assignment]


class _Shape(msgspec.Struct, gc=False):
    segmentation: masks.Segmentation


_PLAIN = msgspec.json.Decoder(_PlainFields)
_SHAPE = msgspec.json.Decoder(_Shape)


class Annotation(msgspec.Struct, gc=False):
    id: int
    image_id: int
    category_id: int
    crowd: bool
    area: float  # as the file gives it, where it does
    box: tuple[float, ...]  # around the mask; where there is none, around the file's own box
    has_mask: bool
    pseudo: bool
    score: float
    raw: Raw  # complete, mended JSON
    confirmed: bool = False  # by a person, in a review

    @staticmethod
    def of(fields: dict[str, Any]) -> "Annotation":
        """For one of our own making, which needs no mending, and has no id yet."""
        return Annotation(
            0, id_number(fields["image_id"]), id_number(fields["category_id"]), False,
            fields["area"], tuple(fields["bbox"]), bool(fields["segmentation"]), fields["pseudo"],
            fields["score"], Raw(msgspec.json.encode(fields)), CONFIRMED in fields,
        )  # fmt: skip

    def segmentation(self) -> masks.Segmentation:
        return _SHAPE.decode(self.raw).segmentation

    def outline(self) -> masks.Segmentation:
        """The mask, or else the box as a polygon, turned if it is."""
        if self.has_mask:
            return self.segmentation()
        fields = self.fields()
        degrees = _rotation(fields)
        return shapes.turned(fields["bbox"], degrees) if degrees else masks.rectangle(self.box)

    def rle(self, size: tuple[int, int]) -> masks.Rle:
        """An object that has only a box is taken to fill it."""
        return masks.to_rle(self.outline(), size[1], size[0])

    def fields(self) -> dict[str, Any]:
        return msgspec.json.decode(self.raw)

    def changed(self, **changes: Any) -> "Annotation":
        """A copy with other values for some of its JSON keys."""
        ids = changes.keys() & {"id", "image_id", "category_id"}
        known = {key: id_number(changes[key]) for key in ids}
        raw = Raw(msgspec.json.encode(self.fields() | changes))
        return msgspec.structs.replace(self, raw=raw, **known)


@dataclass
class Dataset:
    source: str
    images: dict[int, ImageRecord] = field(default_factory=dict)
    annotations: list[Annotation] = field(default_factory=list)
    categories: list[dict[str, Any]] = field(default_factory=list)  # `id` is the number
    category_ids: dict[int, Id] = field(default_factory=dict)  # as written, by number
    extra: dict[str, Any] = field(default_factory=dict)  # `info`, `licenses` and any other key
    repairs: Counter[str] = field(default_factory=Counter)
    imported_from: list[Location] = field(default_factory=list)  # files of another format

    @cached_property
    def by_image(self) -> Mapping[int, list[Annotation]]:
        groups = defaultdict(list)
        for annotation in self.annotations:
            groups[annotation.image_id].append(annotation)
        return groups

    @property
    def names(self) -> dict[int, str]:
        """Each image's name as written, by id."""
        return {image_id: record.name for image_id, record in self.images.items()}

    @cached_property
    def pseudo_category(self) -> int | None:
        return next((c["id"] for c in self.categories if c["name"] == PSEUDO_CATEGORY), None)

    def is_original(self, annotation: Annotation) -> bool:
        """Not from `merge`, nor an unnamed one whose mark an editor has dropped."""
        is_marked = annotation.pseudo or annotation.confirmed
        return not is_marked and annotation.category_id != self.pseudo_category

    def written_categories(self) -> list[dict[str, Any]]:
        return [c | {"id": self.category_ids.get(c["id"], c["id"])} for c in self.categories]

    def next_id(self) -> int:
        """An annotation id above every one that is a number."""
        return _next_number(each.id for each in self.annotations if not _is_text_id(each))

    def size(self, image_id: int) -> tuple[int, int]:
        record = self.images[image_id]
        if record.size is None:
            hint = ": put the image beside its annotations" if self.imported_from else ""
            raise InputError(f"{self.source}: image {record.name} has no width and height{hint}")
        return record.size

    def require_sizes(self) -> None:
        """Before another format is written as COCO, whose readers need them."""
        for image_id in self.by_image if self.imported_from else ():
            self.size(image_id)

    def crowds(self, crowd_as_objects: bool, setting: str) -> bool:
        """Whether `iscrowd` marks regions to pass over. Refuses where that leaves nothing."""
        originals = [annotation for annotation in self.annotations if not annotation.pseudo]
        if not crowd_as_objects and originals and all(a.crowd for a in originals):
            raise InputError(
                f"{self.source}: every original annotation has iscrowd: 1, as CVAT's brush tool "
                f"writes them, so none would count. Set {setting}.crowd_as_objects=true"
            )
        return not crowd_as_objects


def read(place: Place) -> Dataset:
    file = Location.of(place)
    return from_parts(read_parts(file), file)


def read_parts(file: Location) -> Parts:
    text = jsonio.read_text(file)
    if bytes(text[:100]).lstrip().startswith(b"["):
        raise InputError(f"{file} is a list, like a results file, not a COCO annotation file")
    return jsonio.parse(text, Parts, file)


def from_parts(parts: Parts, file: Location) -> Dataset:
    """Check and mend COCO data, which came from `file`. It uses up `parts`."""
    if "images" not in parts:
        raise InputError(f"{file} is not a COCO annotation file: it has no `images`")

    def listed(key: str, kind: Any) -> list[Any]:
        return jsonio.parse(parts.pop(key, _NOTHING), list[kind] | None, f"{file}: {key}") or []

    dataset = Dataset(str(file))
    for index, raw in enumerate(listed("images", Raw)):
        record = _image(raw, f"{file}: images[{index}]")
        if dataset.images.setdefault(record.id, record) is not record:
            raise InputError(f"{file}: two images have the id {record.written_id}")
    for index, category in enumerate(listed("categories", dict[str, Any])):
        where = f"{file}: categories[{index}].id"
        written = jsonio.parse(msgspec.json.encode(category.get("id")), Id, where)
        dataset.category_ids[number := id_number(written)] = kept_id(written)
        name = "" if category.get("name") is None else category["name"]
        dataset.categories.append(category | {"id": number, "name": name})
    titles: dict[int, Any] = {}
    for category in dataset.categories:
        if (other := titles.setdefault(category["id"], category["name"])) != category["name"]:
            raise InputError(f"{file}: the categories {other} and {category['name']} have one id")
    _read_annotations(dataset, listed("annotations", Raw))
    dataset.extra = {key: jsonio.parse(raw, Any, file) for key, raw in parts.items()}
    return dataset


def _image(raw: Raw, where: str) -> ImageRecord:
    image = jsonio.parse(raw, _ImageFields, where)
    name = image.file_name or unquote((image.coco_url or "").partition("?")[0].rpartition("/")[2])
    size = shapes.image_size(image.width, image.height, where)
    return ImageRecord(
        id_number(image.id), kept_id(image.id), name or f"image {image.id}", size, raw
    )


def _next_number(ids: Iterable[int]) -> int:
    return max(0, max(ids, default=0)) + 1


def _is_text_id(annotation: Annotation) -> bool:
    """The number of a text is a hash, which is hardly ever small: few need a closer look."""
    return annotation.id > 2**32 and annotation.fields()["id"] != annotation.id


def _read_annotations(dataset: Dataset, raws: list[Raw]) -> None:
    seen, renumber, uncategorised = set(), list[int](), list[int]()
    drawn: dict[str, list[tuple[float, ...]]] = {"polygons": [], "boxes": []}
    for index, raw in enumerate(raws):
        try:
            fields, plain = _PLAIN.decode(raw), True
        except msgspec.ValidationError:
            where = f"{dataset.source}: annotations[{index}]"
            fields, plain = jsonio.parse(raw, _AnnotationFields, where), False
        try:
            annotation = _annotation(dataset, fields, raw, plain)
        except (ValueError, OverflowError) as error:
            raise InputError(f"{dataset.source}: annotations[{index}]: {error}") from error
        if annotation is None:
            dataset.repairs["annotations with neither a mask nor a box, passed over"] += 1
            continue
        if type(fields.segmentation) is not shapes.RleFields:
            drawn["polygons" if annotation.has_mask else "boxes"].append(annotation.box)
        if fields.id is None or annotation.id in seen:
            renumber.append(len(dataset.annotations))
        if fields.category_id is None:
            uncategorised.append(len(dataset.annotations))
        seen.add(annotation.id)
        dataset.annotations.append(annotation)
    for what, boxes in drawn.items():
        shapes.require_pixels(boxes, what, dataset.source)
    for new_id, at in enumerate(renumber, dataset.next_id() if renumber else 0):
        dataset.annotations[at] = dataset.annotations[at].changed(id=new_id)
        dataset.repairs["annotations with a duplicate or missing id, renumbered"] += 1
    _complete_categories(dataset, uncategorised)


def _complete_categories(dataset: Dataset, uncategorised: list[int]) -> None:
    """An annotation without a category belongs to the only one, or else to one made for it."""
    annotations, ids = dataset.annotations, [category["id"] for category in dataset.categories]
    fallback = ids[0] if len(ids) == 1 else None
    if uncategorised and fallback is None:
        fallback = _next_number([*ids, *(each.category_id for each in annotations)])
    for at in uncategorised:
        written = dataset.category_ids.get(fallback or 0, fallback)
        annotations[at] = annotations[at].changed(category_id=written)
    for number in sorted({annotation.category_id for annotation in annotations} - set(ids)):
        written = dataset.category_ids.get(number, number)
        name = written if isinstance(written, str) else f"category {number}"
        dataset.categories.append({"id": number, "name": "object" if number == fallback else name})


def _annotation(
    dataset: Dataset, fields: _AnnotationFields, raw: Raw, plain: bool
) -> Annotation | None:
    """None for one that covers nothing. `plain` says that its fields have their usual types."""
    record = dataset.images.get(id_number(fields.image_id))
    if record is None:
        raise ValueError(f"its image_id {fields.image_id} is not among the file's images")
    if fields.segments_info is not _NOTHING:
        raise ValueError("this is a panoptic file, whose masks are in PNGs: give COCO instances")
    segmentation: masks.Segmentation = []
    if isinstance(fields.segmentation, shapes.RleFields):
        segmentation = _rle(fields.segmentation, record)
        box = masks.boxes([segmentation])[0].tolist()
        # pycocotools cannot take lists of counts in every call, but its own crowds are such.
        plain &= bool(fields.iscrowd) or isinstance(fields.segmentation.counts, str)
    elif fields.segmentation and (pieces := shapes.polygons(fields.segmentation, dataset.repairs)):
        segmentation, box = pieces, shapes.check_box(masks.polygon_box(pieces))
        plain &= len(pieces) == len(fields.segmentation)
    bbox = fields.bbox if fields.bbox and len(fields.bbox) == 4 else None
    if not segmentation or not (box[2] and box[3]):
        if fields.bbox and not bbox:
            raise ValueError(f"it has no mask, and its bbox has {len(fields.bbox)} numbers, not 4")
        if (own_box := shapes.plain_box(bbox)) is None:
            return None
        plain &= not fields.segmentation and own_box == bbox
        segmentation, bbox = [], (box := own_box)
        if b'"rotation"' in bytes(raw) and (degrees := _rotation(msgspec.json.decode(raw))):
            box = masks.polygon_box(shapes.turned(box, degrees))

    category, crowd = id_number(fields.category_id or 0), bool(fields.iscrowd)
    if not plain:
        dataset.category_ids.setdefault(category, kept_id(fields.category_id or 0))
    written_category = dataset.category_ids.get(category, category)
    area = fields.area
    if area is None or not math.isfinite(area):
        area = _area(segmentation, box if segmentation else bbox or box, record)
    if not (plain and bbox and (record.written_id, written_category) == (record.id, category)):
        mended = {
            "id": None if fields.id is None else kept_id(fields.id),
            "image_id": record.written_id,
            "category_id": written_category,
            "iscrowd": int(crowd),
            "area": area,
            "bbox": bbox or box,
            "segmentation": segmentation,
        }
        raw = Raw(msgspec.json.encode(msgspec.json.decode(raw) | mended))
    score = 1.0 if fields.score is None else fields.score
    return Annotation(
        id_number(fields.id or 0), record.id, category, crowd, area, tuple(box),
        bool(segmentation), bool(fields.pseudo), score, raw, bool(fields.confirmed_by_person),
    )  # fmt: skip


def _rotation(fields: dict[str, Any]) -> float:
    """In degrees, as CVAT gives it for a box."""
    attributes = fields.get("attributes")
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
    return degrees % 360 if isinstance(degrees, int | float) else 0


def _rle(fields: shapes.RleFields, record: ImageRecord) -> masks.Rle:
    rle, (height, width) = shapes.rle(fields), fields.size
    record.size = record.size or (width, height)
    if record.size != (width, height):
        raise ValueError(
            "its mask is {} x {}, but its image {} is {} x {}".format(
                width, height, record.name, *record.size
            )
        )
    return rle


def _area(segmentation: masks.Segmentation, box: list[float], record: ImageRecord) -> float:
    if not segmentation:
        return box[2] * box[3]
    width, height = record.size or (math.ceil(box[0] + box[2]), math.ceil(box[1] + box[3]))
    return float(masks.areas([masks.to_rle(segmentation, max(height, 1), max(width, 1))])[0])


def write(
    out: jsonio.Writable,
    images: Iterable[dict[str, Any]],
    annotations: Iterable[Raw | dict[str, Any]],
    categories: list[dict[str, Any]],
    extra: Mapping[str, Any] | None = None,
) -> None:
    """Stream a file that pycocotools reads."""
    values = dict(extra or {})
    values |= {"info": values.get("info") or {}, "licenses": values.get("licenses") or []}
    lists = {"categories": categories, "images": images, "annotations": annotations}
    jsonio.write_object(out, values, lists)


def write_dataset(out: jsonio.Writable, dataset: Dataset) -> dict[str, int]:
    records = (record.fields() for record in dataset.images.values())
    raws = (annotation.raw for annotation in dataset.annotations)
    write(out, records, raws, dataset.written_categories(), dataset.extra)
    return {"images": len(dataset.images), "annotations": len(dataset.annotations)}
