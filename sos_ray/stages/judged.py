"""A person's verdicts beside their annotation file: one set of classes, and examples of them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from msgspec import structs

from sos_ray.curation import obeying
from sos_ray.formats import coco
from sos_ray.formats.classes import classes_of, ids_and_additions, name_key
from sos_ray.formats.examples import Example
from sos_ray.store.verdicts import Decisions, Sheet, Verdict
from sos_ray.table import MaskTable


def renamed(dataset: coco.Dataset, new_names: Mapping[str, str]) -> coco.Dataset:
    """A copy. Where two categories get one name, the one that had it takes the other's objects."""
    own = {each["id"]: name_key(each["name"]) for each in dataset.categories}
    wanted = {number: new_names[key] for number, key in own.items() if key in new_names}
    if not wanted:
        return dataset
    holders = {key: number for number, key in own.items() if number not in wanted}
    heirs = {number: holders.setdefault(name_key(name), number) for number, name in wanted.items()}
    joined = {old: dataset.category_ids.get(new, new) for old, new in heirs.items() if old != new}
    return replace(
        dataset,
        categories=[
            each | {"name": wanted.get(each["id"], each["name"])}
            for each in dataset.categories
            if each["id"] not in joined
        ],
        annotations=[
            each.changed(category_id=joined[each.category_id])
            if each.category_id in joined
            else each
            for each in dataset.annotations
        ],
    )


def in_one_spelling(dataset: coco.Dataset, decisions: Decisions) -> tuple[coco.Dataset, Decisions]:
    """Copies in which each class of the verdicts is a category, and is spelt as that is."""
    names = [*(each.name for each in classes_of(dataset).values()), *decisions.class_names()]
    spellings = {name_key(name): name for name in reversed(names)}
    sheets = {name: sheet.renamed(spellings) for name, sheet in decisions.sheets.items()}
    decisions = replace(decisions, sheets=sheets)
    _, new = ids_and_additions(dataset, decisions.class_names())
    return replace(dataset, categories=dataset.categories + new) if new else dataset, decisions


def without_classes(sheet: Sheet, keys: set[str]) -> Sheet:
    """Their masks are then rejected ones. `keys` are those of `name_key`."""
    verdicts = (
        structs.replace(each, ruling="wrong")
        if each.stands and each.class_name and name_key(each.class_name) in keys
        else each
        for each in sheet.verdicts
    )
    return structs.replace(sheet, verdicts=tuple(verdicts))


def annotation_fields(
    found: MaskTable, sheet: Sheet | None, image_id: coco.Id, category_ids: list[coco.Id]
) -> list[dict[str, Any]]:
    """The chosen masks as COCO annotations, as yet without their ids."""
    boxes, areas, scores = found.boxes.tolist(), found.areas.tolist(), found.scores.tolist()
    annotations = [
        {
            "image_id": image_id,
            "category_id": category_ids[index],
            "iscrowd": 0,
            "pseudo": True,
            "score": scores[index],
            "area": areas[index],
            "bbox": boxes[index],
            "segmentation": found.rle(index),
        }
        for index in range(len(found))
    ]
    confirmed = (
        {each.mask: each for each in sheet.verdicts if each.ruling == "right"} if sheet else {}
    )
    for annotation, mask in zip(annotations, found.ids.tolist(), strict=True) if confirmed else ():
        if verdict := confirmed.get(mask):
            annotation |= {"pseudo": not verdict.drawn, coco.CONFIRMED: True}
            if verdict.drawn == "box":
                annotation["segmentation"] = []
    return annotations


def as_example(annotated: Example | None, sheet: Sheet) -> Example:
    """`annotated` is what the annotation file says of the same image."""

    def annotations(verdicts: list[Verdict]) -> list[coco.Annotation]:
        table = obeying.as_table(sheet, verdicts, "sam")
        every = annotation_fields(table, sheet, 0, [0] * len(table))
        return [*map(coco.Annotation.of, every)]

    standing = obeying.standing(sheet)
    named = [each for each in standing if each.class_name]
    own = annotated or Example(sheet.image, sheet.size, [], [], [])
    return replace(
        own,
        objects=own.objects + annotations(named),
        classes=own.classes + [str(each.class_name) for each in named],
        # An object without a name may be of any class.
        crowds=own.crowds + annotations([each for each in standing if not each.class_name]),
        is_complete=bool(annotated or sheet.finished),
        wrong=sheet.rles(each for each in sheet.verdicts if not each.stands),
    )
