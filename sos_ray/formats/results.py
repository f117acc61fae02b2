"""COCO results files: a list of scored masks."""

import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping

import msgspec
import numpy as np

from sos_ray import masks
from sos_ray.errors import InputError
from sos_ray.formats import coco, jsonio, names, shapes
from sos_ray.formats.classes import classes_of, name_key
from sos_ray.storage import Location, Place
from sos_ray.table import MaskTable

log = logging.getLogger(__name__)

_USE_ITS_IDS = "Give `predict` that file as --annotations, so that it uses its ids"


class _Result(msgspec.Struct, gc=False):
    image_id: coco.Id
    score: float
    segmentation: shapes.Written = None
    file_name: str | None = None
    category_id: coco.Id | None = None
    category_name: str | None = None


class _ResultWithBox(_Result, gc=False):
    bbox: list[float] | None = None


def is_results(file: Location) -> bool:
    """Whether it is a JSON list. An annotation file is an object."""
    file.require_file()
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*\[", file.read_with(lambda stream: stream.read(100))))


def _by_image(file: Location, kind: type[_Result]) -> dict[int, list[_Result]]:
    if not is_results(file):
        raise InputError(f"{file} is not a list of results. For a merged file, use `score`")
    groups = defaultdict(list)
    for result in jsonio.read(file, list[kind]):  # type: ignore[valid-type]
        groups[coco.id_number(result.image_id)].append(result)
    return groups


def read(
    place: Place, truth: coco.Dataset, boxes_suffice: bool, by_class: bool = False
) -> dict[int, MaskTable]:
    """The detections of each image that has any. Each must be one of `truth`'s images.

    With `boxes_suffice`, a result that has only a box is taken to fill it. With `by_class`, one
    that names no class takes that of its `category_id` in `truth`.
    """
    file, true_names = Location.of(place), set(truth.names.values())
    groups = _by_image(file, _ResultWithBox if boxes_suffice else _Result)
    if by_class:
        _name_classes(file, [result for each in groups.values() for result in each], truth)
    images = {}
    for image_id, results in groups.items():
        where = f"{file}: image {results[0].image_id}"
        if (record := truth.images.get(image_id)) is None:
            raise InputError(f"{where} has results, but is not in {truth.source}. {_USE_ITS_IDS}")
        for name in {result.file_name or record.name for result in results} - {record.name}:
            differs = name in true_names or names.match({0: record.name}, [name])[0] != name
            if differs and record.name != f"image {record.written_id}":
                raise InputError(
                    f"{where} is {name}, but {record.name} in {truth.source}. {_USE_ITS_IDS}"
                )
        images[image_id] = record.name, truth.size(image_id)
    return _tables(file, groups, images)


def _name_classes(file: Location, results: list[_Result], truth: coco.Dataset) -> None:
    classes = classes_of(truth)
    is_ours = all(each.file_name and each.category_id == 1 for each in results)
    if results and is_ours and not any(each.category_name for each in results):
        raise InputError(f"{file} is of a model without classes: train one with --classes")
    for result in (each for each in results if each.category_name is None):
        if result.category_id is None:
            raise InputError(f"{file}: a result of image {result.image_id} has no `category_id`")
        known = classes.get(coco.id_number(result.category_id))
        result.category_name = known.name if known else f"category {result.category_id}"
    claimed = {str(result.category_name) for result in results}
    if claimed and not {*map(name_key, claimed)} & {name_key(c.name) for c in classes.values()}:
        raise InputError(
            f"none of the classes of {file} is in {truth.source}, such as {min(claimed)}"
        )


def read_named(
    file: Location, annotations: Callable[[], coco.Dataset | None]
) -> dict[coco.Id, MaskTable]:
    """As `read`, by the results' own ids, names and sizes. Without those, by the `annotations`."""
    if not is_results(file):
        raise InputError(f"{file} is neither a run's folder nor a list of results")
    groups, images = _by_image(file, _Result), {}
    for image_id, (first, *others) in groups.items():
        if not (first.file_name and isinstance(first.segmentation, shapes.RleFields)):
            if listed := annotations():
                found = read(file, listed, boxes_suffice=False)
                return {listed.images[number].written_id: each for number, each in found.items()}
            raise InputError(
                f"{file}: a result of image {first.image_id} has no `file_name`, or no RLE. "
                "Give `merge` or `report` the file that lists the images, as --annotations"
            )
        if other := next((r for r in others if r.file_name != first.file_name), None):
            raise InputError(f"{file}: {first.file_name} and {other.file_name} have the same id")
        images[image_id] = first.file_name, first.segmentation.size[::-1]
    if len({name for name, _ in images.values()}) < len(images):
        raise InputError(f"{file} has one `file_name` under two image ids")
    written = {number: coco.kept_id(each[0].image_id) for number, each in groups.items()}
    return {written[number]: each for number, each in _tables(file, groups, images).items()}


def _tables(
    file: Location, groups: dict[int, list[_Result]], images: dict[int, tuple[str, tuple[int, int]]]
) -> dict[int, MaskTable]:
    """`images` holds each one's name and size."""
    tables, repairs = {}, Counter[str]()
    drawn = [r.segmentation for each in groups.values() for r in each if type(r) is _Result]
    if drawn and not any(drawn):
        raise InputError(f"{file}: no result has a `segmentation`, and masks are what is judged")
    pieces = (piece for each in drawn if isinstance(each, list) for piece in each)
    shapes.require_pixels([(np.max(piece),) for piece in pieces if piece], "polygons", str(file))
    del drawn
    for image_id, (name, size) in images.items():
        results = sorted(groups.pop(image_id), key=lambda result: -result.score)
        try:
            rles = [_mask(result, size, repairs) for result in results]
            scores = [result.score for result in results]
            named = [result.category_name for result in results]
            column = np.array(named, object) if any(name is not None for name in named) else None
            tables[image_id] = MaskTable.of(
                name, size, "detector", rles, scores, class_names=column
            )
        except ValueError as error:
            raise InputError(f"{file}: a result of image {results[0].image_id}: {error}") from error
    for repair, count in repairs.items():
        log.warning("%s: %d %s", file, count, repair)
    return tables


def _mask(result: _Result, size: tuple[int, int], repairs: Counter[str]) -> masks.Rle:
    """An empty one where the result covers nothing, which then counts as a mistake."""
    (width, height), written = size, result.segmentation
    if not math.isfinite(result.score):
        raise ValueError("its score is not a finite number")
    if isinstance(written, shapes.RleFields):
        if written.size != (height, width):
            raise ValueError(f"its mask's size is not the image's, {width} x {height}")
        if type(written.counts) is str and written.counts[1:2] > "/":  # as nearly all are
            return {"size": [height, width], "counts": written.counts}
        return shapes.rle(written)
    pieces = shapes.polygons(written, repairs) if written else []
    if pieces:
        shapes.check_box(masks.polygon_box(pieces))
    elif isinstance(result, _ResultWithBox) and (box := shapes.plain_box(result.bbox)):
        pieces = masks.rectangle(box)
    elif written is None:
        raise ValueError("it has no `segmentation` to compare with the truth's masks")
    else:
        repairs["results with an empty mask"] += 1
    return masks.to_rle(pieces, height, width)


def write(
    out: jsonio.Writable,
    images: Iterable[tuple[coco.Id, MaskTable]],
    category_ids: Mapping[str, coco.Id] | None = None,
) -> int:
    """Stream each image's masks, under its id. `category_ids` are by name. Returns their number."""

    def category(found: MaskTable, index: int) -> dict[str, coco.Id]:
        if not category_ids or found.class_names is None:
            return {"category_id": 1}
        name = found.class_names[index]
        return {"category_id": category_ids[name], "category_name": name}

    results = (
        {
            "image_id": image_id,
            "file_name": found.image,
            **category(found, index),
            "score": score,
            "bbox": box,
            "segmentation": found.rle(index),
        }
        for image_id, found in images
        for index, (score, box) in enumerate(
            zip(found.scores.tolist(), found.boxes.tolist(), strict=True)
        )
    )
    with out.writing() as file:
        return jsonio.write_list(file, results)
