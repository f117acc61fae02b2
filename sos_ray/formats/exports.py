"""A COCO file with masks, for tools that take polygons alone."""

import io
import posixpath
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString as Quoted

from sos_ray import masks
from sos_ray.config import ExportSettings
from sos_ray.errors import ImageError, InputError
from sos_ray.formats import coco, images, polygons, pool
from sos_ray.formats.storage import Location

_MARK = b"# Written by sos-ray export\n"


def _pieces(
    dataset: coco.Dataset, annotation: coco.Annotation, tolerance: float
) -> list[list[polygons.Ring]]:
    return polygons.pieces(annotation.rle(dataset.size(annotation.image_id)), tolerance)


def to_coco(dataset: coco.Dataset, out: Location, settings: ExportSettings) -> dict[str, Any]:
    """One polygon for each piece of a mask, with its holes cut in. Polygons stay as they are."""
    counts: Counter[str] = Counter()

    def annotations() -> Iterator[Any]:
        for annotation in dataset.annotations:
            fields = annotation.fields()
            if isinstance(fields["segmentation"], dict):
                pieces = _pieces(dataset, annotation, settings.tolerance)
                fields["segmentation"] = [polygons.joined(p).ravel().tolist() for p in pieces]
                counts["traced"] += 1
            if settings.crowd_as_objects:
                fields["iscrowd"] = 0
            yield fields

    records = (record.fields() for record in dataset.images.values())
    coco.write(out, records, annotations(), dataset.categories, dataset.extra)
    return {"images": len(dataset.images), "annotations": len(dataset.annotations), **counts}


def to_yolo(
    dataset: coco.Dataset, out: Location, folder: Location | None, settings: ExportSettings
) -> dict[str, Any]:
    """Ultralytics' layout: one line, and so one ring, for each object."""
    has_crowds = dataset.crowds(settings.crowd_as_objects, "export")
    names, failures = _yolo_names(dataset, folder)
    _require_ours(out)
    classes = {category["id"]: index for index, category in enumerate(dataset.categories)}
    description = io.BytesIO()
    # Quoted, because YOLO tools read YAML 1.1, in which a bare `no` is not text.
    titles = {index: Quoted(str(each["name"])) for index, each in enumerate(dataset.categories)}
    YAML().dump({"train": "images", "val": "images", "names": titles}, description)
    (out / "data.yaml").write(_MARK + description.getvalue())

    copying = folder is not None and not folder.within(out / "images")
    counts: Counter[str] = Counter(images=0, annotations=0)
    written = set()
    for image_id, name in names.items():
        size = dataset.images[image_id].size
        if folder is not None:
            try:
                data, size = _as_annotated(images.read_bytes(folder / name), size)
            except ImageError as error:
                failures[name] = str(error)
                continue
            dataset.images[image_id].size = size
            if copying:
                (out / "images" / name).write(data)
        lines = []
        for annotation in dataset.by_image.get(image_id, ()):
            if annotation.crowd and has_crowds:
                counts["crowds_left_out"] += 1
            elif (ring := _ring(dataset, annotation, settings.tolerance)) is not None:
                shares = np.clip(ring / dataset.size(image_id), 0, 1).ravel().round(7)
                numbers = " ".join(f"{share:.7f}" for share in shares)
                lines.append(f"{classes[annotation.category_id]} {numbers}\n")
                counts["boxes_as_rectangles"] += not annotation.has_mask
        written.add(_stem(name))
        (out / "labels" / f"{_stem(name)}.txt").write("".join(lines).encode())
        counts.update(images=1, annotations=len(lines))

    stale = {_stem(f.name) for f in (out / "labels").files() if f.name.endswith(".txt")} - written
    for part in ["labels", *["images"] * copying]:
        for file in [file for file in (out / part).files() if _stem(file.name) in stale]:
            (out / part / file.name).delete()
    return {**counts, "failed": len(failures), "failures": failures}


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def _require_ours(out: Location) -> None:
    file = out / "data.yaml"
    ours = file.is_file() and file.read().startswith(_MARK)
    if not ours and (file.is_file() or any((out / "labels").files())):
        raise InputError(f"{out} holds labels that sos-ray did not write: choose another --out")


def _yolo_names(
    dataset: coco.Dataset, folder: Location | None
) -> tuple[dict[int, str], dict[str, str]]:
    """Each image's name under `images/`, and the images that cannot be had."""
    if folder is None:
        names = {i: pool.relative(record.name) for i, record in dataset.images.items()}
        failures = {}
    else:
        entries = pool.list_pool(folder, dataset)
        names = {entry.id: entry.name for entry in entries if not entry.problem}
        failures = {entry.name: entry.problem for entry in entries if entry.problem}
    owners: dict[str, int] = {}
    for image_id, name in names.items():
        if (other := owners.setdefault(_stem(name), image_id)) != image_id:
            raise InputError(
                f"{names[other]} and {name} would share one YOLO label file: rename one of them"
            )
    return names, failures


def _as_annotated(data: bytes, size: images.Size | None) -> tuple[bytes, images.Size]:
    """The file, less an EXIF rotation that its annotations do not follow."""
    picture = images.decode(data, size)
    if not picture.upright:
        file = io.BytesIO()
        picture.image.save(file, "JPEG" if data.startswith(b"\xff\xd8") else "PNG", quality=95)
        data = file.getvalue()
    return data, picture.image.size


def _ring(
    dataset: coco.Dataset, annotation: coco.Annotation, tolerance: float
) -> polygons.Ring | None:
    shape = annotation.segmentation() or masks.rectangle(annotation.box)
    if isinstance(shape, list) and len(shape) == 1:
        ring = np.reshape(shape[0], (-1, 2))
        within = ((ring >= 0) & (ring <= dataset.size(annotation.image_id))).all()
        if within or not annotation.has_mask:
            return ring
    rings = [ring for piece in _pieces(dataset, annotation, tolerance) for ring in piece]
    return polygons.joined(rings) if rings else None
