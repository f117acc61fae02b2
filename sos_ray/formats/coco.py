"""COCO annotation files, as annotation tools really write them.

Annotations stay as slices of the file's bytes until they are needed, so that a file of COCO's size
takes little more memory than its length.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec import Raw

from sos_ray import masks
from sos_ray.errors import InputError
from sos_ray.formats import jsonio
from sos_ray.formats.storage import Location, Place

MAX_COORDINATE = 1_000_000

_NOTHING = Raw(b"null")


class ImageRecord(msgspec.Struct, gc=False):
    id: int
    name: str
    size: tuple[int, int] | None  # width and height
    raw: Raw

    def fields(self) -> dict[str, Any]:
        """The record as written, with what pycocotools needs."""
        size = dict(zip(("width", "height"), self.size or (), strict=False))
        return msgspec.json.decode(self.raw) | {"id": self.id, "file_name": self.name} | size


class _ImageFields(msgspec.Struct, gc=False):
    id: int
    file_name: str | None = None
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None


class _RleFields(msgspec.Struct, gc=False):
    size: tuple[int, int]
    counts: str | list[int]


class _AnnotationFields(msgspec.Struct, gc=False):
    image_id: int
    id: int | None = None
    category_id: int | None = None
    iscrowd: int | bool | None = None
    area: float | None = None
    bbox: list[float] | None = None
    segmentation: list[list[float] | float] | _RleFields | None = None
    pseudo: bool | None = None
    score: float | None = None


class _PlainFields(_AnnotationFields, gc=False):
    """Decodes strictly only where the annotation can be copied as it is."""

    id: int
    category_id: int
    iscrowd: int
    area: float
    bbox: list[float]
    segmentation: list[list[float]] | _RleFields  # type: ignore[assignment]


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
    box: tuple[float, ...]  # around the mask; the file's own box where there is no mask
    has_mask: bool
    pseudo: bool
    score: float
    raw: Raw  # complete, mended JSON

    def segmentation(self) -> masks.Segmentation:
        return _SHAPE.decode(self.raw).segmentation

    def rle(self, size: tuple[int, int]) -> masks.Rle:
        return masks.to_rle(self.segmentation(), size[1], size[0])

    def fields(self) -> dict[str, Any]:
        return msgspec.json.decode(self.raw)

    def changed(self, **changes: Any) -> "Annotation":
        """A copy with other values for some of its JSON keys."""
        known = {key: changes[key] for key in ("id", "image_id", "category_id") if key in changes}
        raw = Raw(msgspec.json.encode(self.fields() | changes))
        return msgspec.structs.replace(self, raw=raw, **known)


@dataclass
class Dataset:
    source: str
    images: dict[int, ImageRecord] = field(default_factory=dict)
    annotations: list[Annotation] = field(default_factory=list)
    categories: list[dict[str, Any]] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)  # `info`, `licenses` and any other key
    repairs: Counter[str] = field(default_factory=Counter)

    @cached_property
    def by_image(self) -> Mapping[int, list[Annotation]]:
        groups = defaultdict(list)
        for annotation in self.annotations:
            groups[annotation.image_id].append(annotation)
        return groups

    def size(self, image_id: int) -> tuple[int, int]:
        record = self.images[image_id]
        if record.size is None:
            raise InputError(f"{self.source}: image {record.name} has no width and height")
        return record.size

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
    text = jsonio.read_text(file)
    if bytes(text[:100]).lstrip().startswith(b"["):
        raise InputError(f"{file} is a list, like a results file, not a COCO annotation file")
    parts = jsonio.parse(text, dict[str, Raw], file)
    if "images" not in parts:
        raise InputError(f"{file} is not a COCO annotation file: it has no `images`")

    def listed(key: str, kind: Any) -> list[Any]:
        return jsonio.parse(parts.pop(key, _NOTHING), list[kind] | None, f"{file}: {key}") or []

    dataset = Dataset(str(file))
    for index, raw in enumerate(listed("images", Raw)):
        record = _image(raw, f"{file}: images[{index}]")
        if dataset.images.setdefault(record.id, record) is not record:
            raise InputError(f"{file}: two images have the id {record.id}")
    for index, category in enumerate(listed("categories", dict[str, Any])):
        where = f"{file}: categories[{index}].id"
        number = jsonio.parse(msgspec.json.encode(category.get("id")), int, where)
        dataset.categories.append(category | {"id": number, "name": category.get("name", "")})
    _read_annotations(dataset, listed("annotations", Raw))
    dataset.extra = {key: jsonio.parse(raw, Any, file) for key, raw in parts.items()}
    return dataset


def _image(raw: Raw, where: str) -> ImageRecord:
    image = jsonio.parse(raw, _ImageFields, where)
    name = image.file_name or unquote(urlsplit(image.coco_url or "").path.rpartition("/")[2])
    size = (int(image.width), int(image.height)) if image.width and image.height else None
    if size and min(size) < 1:
        raise InputError(f"{where} has the size {size[0]} x {size[1]}")
    return ImageRecord(image.id, name or f"image {image.id}", size, raw)


def _read_annotations(dataset: Dataset, raws: list[Raw]) -> None:
    ids = [category["id"] for category in dataset.categories]
    # An annotation without a category belongs to the only one, or else to one made for it.
    fallback = ids[0] if len(ids) == 1 else None
    seen, renumber, uncategorised = set(), list[int](), list[int]()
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
            continue
        if fields.id is None or fields.id in seen:
            renumber.append(len(dataset.annotations))
        if fields.category_id is None:
            uncategorised.append(len(dataset.annotations))
        seen.add(annotation.id)
        dataset.annotations.append(annotation)

    annotations = dataset.annotations
    for new_id, at in enumerate(renumber, max(seen, default=0) + 1):
        annotations[at] = annotations[at].changed(id=new_id)
        dataset.repairs["annotations with a duplicate or missing id, renumbered"] += 1
    used = {annotation.category_id for annotation in annotations}
    if uncategorised and fallback is None:
        fallback = max([0, *ids, *used]) + 1
    for at in uncategorised:
        annotations[at] = annotations[at].changed(category_id=fallback)
    for number in sorted({annotation.category_id for annotation in annotations} - set(ids)):
        name = "object" if number == fallback else f"category {number}"
        dataset.categories.append({"id": number, "name": name})


def _annotation(
    dataset: Dataset, fields: _AnnotationFields, raw: Raw, plain: bool
) -> Annotation | None:
    record = dataset.images.get(fields.image_id)
    if record is None:
        raise ValueError(f"its image_id {fields.image_id} is not among the file's images")
    segmentation: masks.Segmentation
    if isinstance(fields.segmentation, _RleFields):
        segmentation = _rle(fields.segmentation, record)
        box = masks.boxes([segmentation])[0].tolist()
        # pycocotools cannot take lists of counts in every call, but its own crowds are such.
        plain &= bool(fields.iscrowd) or isinstance(fields.segmentation.counts, str)
    elif fields.segmentation and any(piece != [] for piece in fields.segmentation):
        pieces = _pieces(fields.segmentation)
        segmentation = [piece for piece in pieces if len(piece) >= 6]
        if short := len(pieces) - len(segmentation):
            dataset.repairs["polygons under three points, passed over"] += short
            plain = False
        if not segmentation:
            return None
        box = masks.polygon_box(segmentation)
    elif fields.bbox and len(fields.bbox) == 4:
        segmentation, box, plain = [], fields.bbox, plain and not fields.segmentation
    else:
        raise ValueError("it has neither a segmentation nor a bbox")
    if not abs(box[0]) + abs(box[1]) + abs(box[2]) + abs(box[3]) <= MAX_COORDINATE:
        raise ValueError(f"its coordinates pass the limit of {MAX_COORDINATE:,} px")

    area, category, crowd = fields.area, fields.category_id or 0, bool(fields.iscrowd)
    has_box = fields.bbox is not None and len(fields.bbox) == 4
    if area is None:
        area = _area(segmentation, box, record)
    if not (plain and has_box):
        mended = {
            "id": fields.id,
            "image_id": record.id,
            "category_id": category,
            "iscrowd": int(crowd),
            "area": area,
            "bbox": fields.bbox if has_box else box,
            "segmentation": segmentation,
        }
        raw = Raw(msgspec.json.encode(msgspec.json.decode(raw) | mended))
    score = 1.0 if fields.score is None else fields.score
    return Annotation(
        fields.id or 0, record.id, category, crowd, area, tuple(box),
        bool(segmentation), bool(fields.pseudo), score, raw,
    )  # fmt: skip


def _pieces(polygons: list[Any]) -> list[list[float]]:
    pieces = polygons if isinstance(polygons[0], list) else [polygons]
    if len(set(map(type, polygons))) > 1 or any(len(p) % 2 and len(p) > 6 for p in pieces):
        raise ValueError("its polygon is not a list of x, y pairs")
    return pieces


def _rle(fields: _RleFields, record: ImageRecord) -> masks.Rle:
    height, width = fields.size
    record.size = record.size or (width, height)
    if record.size != (width, height):
        raise ValueError(
            "its mask is {} x {}, but its image {} is {} x {}".format(
                width, height, record.name, *record.size
            )
        )
    return masks.to_rle({"size": [height, width], "counts": fields.counts}, height, width)


def _area(segmentation: masks.Segmentation, box: list[float], record: ImageRecord) -> float:
    if not segmentation:
        return box[2] * box[3]
    width, height = record.size or (math.ceil(box[0] + box[2]), math.ceil(box[1] + box[3]))
    return float(masks.areas([masks.to_rle(segmentation, max(height, 1), max(width, 1))])[0])


def write(
    out: Location,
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


def write_dataset(out: Location, dataset: Dataset) -> dict[str, int]:
    records = (record.fields() for record in dataset.images.values())
    raws = (annotation.raw for annotation in dataset.annotations)
    write(out, records, raws, dataset.categories, dataset.extra)
    return {"images": len(dataset.images), "annotations": len(dataset.annotations)}
