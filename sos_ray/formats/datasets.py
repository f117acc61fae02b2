"""The paper's test sets, as plain COCO."""

import io
import posixpath
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from sos_ray import masks
from sos_ray.errors import InputError
from sos_ray.formats import coco, jsonio, names
from sos_ray.storage import Location

_VISIBLE = 255  # in an ADE20K instance mask; 128 marks where another object hides it


def from_coco_like(dataset: coco.Dataset, out: jsonio.Writable) -> dict[str, int]:
    """LVIS v0.5 or v1, one of UVO's frame files, or what an importer has read."""
    dataset.require_sizes()
    if "videos" in dataset.extra and not dataset.images:
        raise InputError(f"{dataset.source} is a video file: use a frame file of UVO")

    for record in dataset.images.values():
        fields = record.fields()
        # LVIS v0.5 names COCO's 2014 files, and v1 takes its images from two 2017 folders.
        if "neg_category_ids" in fields and fields.get("coco_url"):
            record.name = fields["coco_url"].partition("://")[2].partition("/")[2] or record.name
    return coco.write_dataset(out, dataset)


class _Parts(msgspec.Struct):
    part_level: int = 0
    ispartof: int | list[int] = []


class _Object(msgspec.Struct):
    id: int
    name: str
    name_ndx: int
    instance_mask: str
    parts: _Parts


class _Scene(msgspec.Struct):
    filename: str
    imsize: list[int]
    object: list[_Object] = []


class _SceneFile(msgspec.Struct):
    annotation: _Scene


def ade20k_scenes(folder: Location) -> list[str]:
    return sorted(
        file.name
        for file in folder.files()
        if file.name.endswith(".json") and posixpath.basename(file.name).startswith("ADE_")
    )


def from_ade20k(folder: Location, scenes: list[str], out: jsonio.Writable) -> dict[str, int]:
    """ADE20K's 2021 layout: a JSON file for each image, and a PNG for each object or part."""
    records, annotations, categories = [], list[dict[str, Any]](), {}
    with ThreadPoolExecutor() as readers:
        for name in scenes:
            file = folder / name
            # Latin-1 takes any byte, so a stray one in a free-text field costs no image.
            scene = jsonio.parse(file.read().decode("latin-1"), _SceneFile, file).annotation
            height, width = scene.imsize[:2]
            image = posixpath.join(posixpath.dirname(name), names.relative(scene.filename))
            image_id = jsonio.stable_id(scene.filename)
            records.append({"id": image_id, "file_name": image, "width": width, "height": height})
            rles = readers.map(partial(_mask, file.parent, (width, height)), scene.object)
            seen = [(o, r) for o, r in zip(scene.object, rles, strict=True) if masks.areas([r])[0]]
            ids = {each.id: number for number, (each, _) in enumerate(seen, len(annotations) + 1)}
            for each, rle in seen:
                categories[each.name_ndx] = each.name
                whole = each.parts.ispartof
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": image_id,
                        "category_id": each.name_ndx,
                        "iscrowd": 0,
                        "area": int(masks.areas([rle])[0]),
                        "bbox": masks.boxes([rle])[0].tolist(),
                        "segmentation": rle,
                        "part_level": each.parts.part_level,
                        "parent_id": ids.get(whole) if isinstance(whole, int) else None,
                    }
                )
    listed = [{"id": number, "name": name} for number, name in sorted(categories.items())]
    coco.write(out, records, annotations, listed)
    parts = sum(annotation["part_level"] > 0 for annotation in annotations)
    return {"images": len(records), "annotations": len(annotations), "parts": parts}


def _mask(folder: Location, size: tuple[int, int], item: _Object) -> masks.Rle:
    file = folder / names.relative(item.instance_mask)
    try:
        image = Image.open(io.BytesIO(file.read_input())).convert("L")
    except OSError as error:
        raise InputError(f"{file} is not a readable mask: {error}") from error
    if image.size != size:
        raise InputError(f"{file} is {image.size}, but its image is {size}")
    return masks.encode(np.asarray(image) == _VISIBLE)
