"""A file's categories as classes, and which of them count as known."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import count
from typing import Any

import msgspec

from sos_ray.errors import InputError
from sos_ray.formats.coco import Dataset, Id

VOC = (
    "person,bicycle,car,motorcycle,airplane,bus,train,boat,bird,cat,dog,horse,sheep,cow,bottle,"
    "chair,couch,potted plant,dining table,tv"
).split(",")
_VOC_SPELLINGS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def name_key(name: object) -> str:
    """Equal for two spellings of one class."""
    key = re.sub(r"[\s_/-]", "", unicodedata.normalize("NFC", str(name))).casefold()
    return _VOC_SPELLINGS.get(key, key)


class Category(msgspec.Struct, frozen=True):
    id: Id  # as written
    name: str


def classes_of(dataset: Dataset) -> dict[int, Category]:
    """By category id. Of the categories that spell one name, the first stands for all."""
    first: dict[str, Category] = {}
    classes = {}
    for own, written in zip(dataset.categories, dataset.written_categories(), strict=True):
        name = str(own["name"]) or "object"
        classes[own["id"]] = first.setdefault(name_key(name), Category(written["id"], name))
    return classes


def annotated_ids(dataset: Dataset) -> set[int]:
    """Of the categories that have an original annotation."""
    return {each.category_id for each in dataset.annotations if dataset.is_original(each)}


def annotated_names(dataset: Dataset) -> list[str]:
    used = annotated_ids(dataset)
    return [str(each["name"]) for each in dataset.categories if each["id"] in used]


def _split(text: str, keys: set[str]) -> list[str]:
    """At the commas, except those within a category's own name, such as `nut, shelled`."""
    parts, names = text.split(","), []
    most = 1 + max((key.count(",") for key in keys), default=0)
    while parts:
        lengths = range(min(most, len(parts)), 1, -1)
        length = next((n for n in lengths if name_key(",".join(parts[:n])) in keys), 1)
        names.append(",".join(parts[:length]))
        del parts[:length]
    return names


def known_ids(dataset: Dataset, known: str | Sequence[str]) -> set[int]:
    """The category ids for `voc`, `all`, `none` or names, as a list or separated by commas."""
    categories = [(name_key(category["name"]), category["id"]) for category in dataset.categories]
    names = _split(known, {key for key, _ in categories}) if isinstance(known, str) else known
    ids: set[int] = set()
    for name in names:
        key = name_key(name)
        wanted = {name_key(each) for each in VOC} if key == "voc" else {key}
        found = {number for each, number in categories if key == "all" or each in wanted}
        if not found and key not in ("all", "none") and (key or len(names) == 1):
            choices = ", ".join(sorted({str(category["name"]) for category in dataset.categories}))
            raise InputError(
                f"known: {name.strip()!r} matches no category of {dataset.source}. "
                f"The choices are voc, all, none, {choices}"
            )
        ids |= found
    return ids


def keep_known(dataset: Dataset, known: str | Sequence[str]) -> Dataset:
    """Remove the objects of the other classes. Pseudo annotations that are of no class stay."""
    if known not in ("all", "none") and not dataset.source:
        raise InputError(f"known is {known}, but there are no annotations: add --annotations")
    if known != "all":
        others = annotated_ids(dataset) - known_ids(dataset, known)
        dataset.annotations = [a for a in dataset.annotations if a.category_id not in others]
    return dataset


def ids_in(dataset: Dataset, classes: Sequence[Category]) -> dict[str, Id]:
    """By name, the id that `dataset` gives each class. Another keeps its own, if that is free."""
    theirs = {name_key(each.name): each.id for each in classes_of(dataset).values()}
    taken = {each["id"] for each in dataset.written_categories()}
    numbers = [n for n in (*taken, *(each.id for each in classes)) if isinstance(n, int)]
    free = count(max(numbers, default=0) + 1)
    for each in classes:
        if name_key(each.name) not in theirs:
            theirs[name_key(each.name)] = next(free) if each.id in taken else each.id
    return {each.name: theirs[name_key(each.name)] for each in classes}


def ids_and_additions(
    dataset: Dataset, names: Sequence[str]
) -> tuple[dict[str, Id], list[dict[str, Any]]]:
    """Each name's id as `ids_in` gives it, and the categories that `dataset` lacks for them."""
    ids = ids_in(dataset, [Category(number, name) for number, name in enumerate(names, 1)])
    taken = {each["id"] for each in dataset.written_categories()}
    new = {number: name for name, number in ids.items() if number not in taken}
    return ids, [{"id": number, "name": name} for number, name in new.items()]
