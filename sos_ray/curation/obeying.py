"""Holding an image's chosen masks to a person's verdicts."""

from collections import Counter
from dataclasses import replace

import numpy as np

from sos_ray import masks
from sos_ray.curation.naming import clashes
from sos_ray.store.verdicts import Sheet, Verdict
from sos_ray.table import MaskTable, Source

SAME_OBJECT = 0.5
"""The IoU from which a verdict on one mask holds for another. Labeling again alters outlines."""


def standing(sheet: Sheet) -> list[Verdict]:
    """The masks to write, the confirmed ones first. Of two for one object, the newer counts."""
    verdicts = [each for each in reversed(sheet.verdicts) if each.stands]
    verdicts.sort(key=lambda each: each.ruling != "right")
    rles, names = sheet.rles(verdicts), np.array([each.class_name for each in verdicts], object)
    is_confirmed = np.array([each.ruling == "right" for each in verdicts], bool)
    # A person may well confirm two things that nearly cover each other, under two names.
    apart = (names[:, None] != names) & (names.astype(bool) & is_confirmed)[:, None]
    same = (masks.iou(rles, rles) > SAME_OBJECT) & ~(apart & apart.T)
    return [verdicts[index] for index in masks.without_clashes(same)]


def as_table(sheet: Sheet, verdicts: list[Verdict], source: Source) -> MaskTable:
    return MaskTable.of(
        sheet.image,
        sheet.size,
        source,
        sheet.rles(verdicts),
        [each.score for each in verdicts],
        class_names=np.array([each.class_name for each in verdicts], object),
        fixed_ids=np.array([each.mask for each in verdicts], np.int64),
    )


def ruled_out(found: MaskTable, sheet: Sheet) -> np.ndarray:
    """(masks,) bool: it was rejected, or it has the class that it was said not to have."""
    against = [each for each in sheet.verdicts if not each.stands]
    same = masks.iou(found.rles, sheet.rles(against)) > SAME_OBJECT
    same |= found.ids[:, None] == np.array([each.mask for each in against], np.int64)
    applies = [
        np.full(len(found), True) if each.ruling == "wrong" else found.names == each.class_name
        for each in against
    ]
    return (same & np.array(applies, bool).reshape(len(against), len(found)).T).any(1)


def obeyed(
    chosen: MaskTable, sheet: Sheet, stands: MaskTable, max_overlap: float, dropped: Counter[str]
) -> MaskTable:
    """What `stands`, and after it the `chosen` masks on which the sheet has nothing to say."""
    wrong = ruled_out(chosen, sheet)
    both = clashes(
        chosen.rles + stands.rles,
        np.concatenate([chosen.names, stands.names]),
        min(max_overlap, SAME_OBJECT),
    )
    settled = both[: len(chosen), len(chosen) :].any(1) | np.isin(chosen.ids, stands.ids)
    free = np.flatnonzero(~(wrong | settled))
    dropped["rejected"] += int((wrong & ~settled).sum())
    if sheet.finished:
        dropped["finished"] += len(free)
        return stands
    bare = replace(chosen, prompts=None, feature_names=(), features=None, appearance=None)
    return stands.followed_by(bare.take(free))
