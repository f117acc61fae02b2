"""Telling sos-ray's files by their layout, where they have no receipt.

Version 0.1 wrote no receipts, and a file that is copied elsewhere leaves its own behind. Any other
program that saves such a file lays it out differently.
"""

import re
from itertools import pairwise
from typing import Any

import msgspec

from sos_ray.errors import InputError
from sos_ray.formats import coco, jsonio
from sos_ray.storage import Location

_COCO_LISTS = (b',\n"categories":[', b'],\n"images":[', b'],\n"annotations":[')
_RESULT = re.compile(
    rb'\{"image_id":[^,]+,("file_name":".*",)?"category_id":1,"score":[^,]+,'
    rb'("bbox":\[[^]]*\],)?"segmentation":\{"size":\[\d+,\d+\],"counts":"[^"]*"\}\}'
)


def is_coco_output(source: coco.Dataset | None, file: Location) -> bool:
    """Whether the file holds nothing of a person's that `source` lacks, and has lost no mask.

    `source` is what the file is made from, where that is a COCO file.
    """
    data = file.read()
    if not (data.startswith(b'{"') and data.endswith(b"]}\n")):
        return False
    if not all(mark in data for mark in _COCO_LISTS):
        return False
    del data
    try:
        written = coco.read(file)
    except InputError:
        return False
    pseudo = [each for each in written.annotations if each.pseudo]
    if any(later.id != each.id + 1 for each, later in pairwise(pseudo)):
        return False
    if any(each.category_id != written.pseudo_category for each in pseudo):
        return False
    originals = [each for each in written.annotations if not each.pseudo]
    if pseudo and pseudo[0].id != max([0, *(each.id for each in originals)]) + 1:
        return False
    if source is None:
        return all("part_level" in each.fields() for each in originals)
    by_id = {each.id: each for each in source.annotations}
    names = {each["id"]: each["name"] for each in source.categories}
    used = {each.category_id for each in originals}
    return all(
        names.get(each["id"]) == each["name"] for each in written.categories if each["id"] in used
    ) and all(each.id in by_id and _is_copy(each, by_id[each.id]) for each in originals)


def _is_copy(copy: coco.Annotation, original: coco.Annotation) -> bool:
    if copy.raw == original.raw:
        return True
    fields = original.fields()
    # `export` traces masks, and may clear `iscrowd`.
    free = {"iscrowd", "segmentation"} if isinstance(fields["segmentation"], dict) else {"iscrowd"}
    return all(key in free or fields.get(key) == value for key, value in copy.fields().items())


def is_results(file: Location) -> bool:
    data = file.read()
    lines = data[1:-1].split(b",\n")
    return data == b"[]" or (data[:1] + data[-1:] == b"[]" and all(map(_RESULT.fullmatch, lines)))


def is_document(kind: Any, file: Location) -> bool:
    """Whether it is just what `jsonio.document` makes of a value of `kind`."""
    data = file.read()
    try:
        value = msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError):
        return False
    return data == jsonio.document(value)
