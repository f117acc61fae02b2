"""Masks as the viewer takes them: see `assets/viewer.js`."""

from collections.abc import Sequence
from typing import Any

from sos_ray.formats import coco
from sos_ray.report import drawing
from sos_ray.table import MaskTable

Shape = dict[str, Any]


def of_table(found: MaskTable, kind: str, fineness: float | None = None) -> list[Shape]:
    """`fineness` is the size of a pixel on the screen, in those of the image."""
    names = found.names.tolist()
    columns = found.ids.tolist(), names, found.scores.tolist(), found.areas.tolist()
    return [
        {"id": mask, "kind": kind, "class_name": name, "score": score, "area": area}
        | {"box": box, "path": drawing.path(rle, fineness)}
        for rle, box, mask, name, score, area in zip(
            found.rles, found.boxes.tolist(), *columns, strict=True
        )
    ]


def of_annotations(
    dataset: coco.Dataset, annotations: Sequence[coco.Annotation], size: tuple[int, int]
) -> list[Shape]:
    """Each is an `original`, a `pseudo` annotation, or one that a person has `confirmed`."""
    titles: dict[int | None, str | None] = {c["id"]: str(c["name"]) for c in dataset.categories}
    titles[dataset.pseudo_category] = None
    drawn = []
    for each in annotations:
        shape = {"class_name": titles[each.category_id], "area": each.area, "box": each.box}
        shape |= {"kind": "original", "path": drawing.path(each.rle(size))}
        if not dataset.is_original(each):
            shape |= {"kind": "confirmed" if each.confirmed else "pseudo", "score": each.score}
            shape["level"] = each.fields().get("part_level", 0)
        drawn.append(shape)
    return drawn
