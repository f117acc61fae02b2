"""What a person changed in an editor, told from the shapes alone.

Editors renumber ids and drop unknown fields. Label Studio also splits a mask into its polygons,
and adds a rectangle for each mask.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sos_ray import masks
from sos_ray.formats.classes import name_key
from sos_ray.formats.coco import Annotation

_UNCHANGED = 0.99  # IoU. Editors round coordinates
_RESHAPED = 0.3
_OWN_BOX = 0.9
_BOX_SLACK = 2  # pixels

Change = Literal["unchanged", "deleted", "renamed", "reshaped", "added"]


@dataclass(frozen=True)
class Shape:
    annotation: Annotation
    rle: masks.Rle
    class_name: str | None


@dataclass(frozen=True)
class Edit:
    change: Change
    before: Shape | None
    after: Shape | None


def edits(before: Sequence[Shape], after: Sequence[Shape]) -> list[Edit]:
    """One for each shape of one image."""
    after = _without_companion_boxes(before, _rejoined(before, after))
    overlaps = masks.iou([each.rle for each in before], [each.rle for each in after])
    same_name = np.array([[_agree(a, b) for b in after] for a in before], bool)
    preference = overlaps + 1e-3 * same_name.reshape(overlaps.shape)
    partners: dict[int, int] = {}
    for old, new in sorted(
        np.argwhere(overlaps >= _RESHAPED).tolist(), key=lambda p: -preference[*p]
    ):
        if old not in partners and new not in partners.values():
            partners[old] = new
    found = [Edit("deleted", each, None) for n, each in enumerate(before) if n not in partners]
    for old, new in partners.items():
        change: Change = "unchanged" if same_name[old, new] else "renamed"
        is_same = overlaps[old, new] >= _UNCHANGED
        found.append(Edit(change if is_same else "reshaped", before[old], after[new]))
    paired = set(partners.values())
    return found + [Edit("added", None, each) for n, each in enumerate(after) if n not in paired]


def _agree(a: Shape, b: Shape) -> bool:
    return name_key(a.class_name or "") == name_key(b.class_name or "")


def _rejoined(before: Sequence[Shape], after: Sequence[Shape]) -> list[Shape]:
    """With one shape in place of those that are the polygons of one earlier mask."""
    left = list(after)
    for old in (each for each in before if each.annotation.has_mask):
        polygons, (height, width) = old.annotation.segmentation(), old.rle["size"]
        if not isinstance(polygons, list) or len(polygons) < 2:
            continue
        rles = [each.rle for each in left]
        if masks.iou([old.rle], rles).max(initial=0) >= _UNCHANGED:
            continue
        overlaps = masks.iou([masks.to_rle([each], height, width) for each in polygons], rles)
        overlaps = overlaps * [each.annotation.has_mask for each in left]
        # One polygon may have been reshaped. An untouched one shows that the editor splits masks.
        taken = sorted({int(row.argmax()) for row in overlaps if row.max(initial=0) > 0.5})
        if len(taken) > 1 and overlaps.max() >= _UNCHANGED:
            pieces = [left[index] for index in taken]
            named = next((each for each in pieces if not _agree(each, old)), pieces[0])
            whole = Shape(named.annotation, masks.union([p.rle for p in pieces]), named.class_name)
            left = [each for index, each in enumerate(left) if index not in taken] + [whole]
    return left


def _without_companion_boxes(before: Sequence[Shape], after: Sequence[Shape]) -> list[Shape]:
    """Less the plain boxes that are just the box of an earlier mask."""
    boxes = np.array([each.annotation.box for each in before if each.annotation.has_mask], float)

    def is_companion(shape: Shape) -> bool:
        box = np.array([shape.annotation.box], float)
        if shape.annotation.has_mask or not len(boxes):
            return False
        is_near = (np.abs(boxes - box) <= _BOX_SLACK).all(1)
        return bool((is_near | (masks.iou(box, boxes)[0] >= _OWN_BOX)).any())

    return [each for each in after if not is_companion(each)]
