"""An editor's corrections, as verdicts."""

import logging
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from sos_ray import masks
from sos_ray.config import MergeSettings
from sos_ray.curation import choice, obeying
from sos_ray.curation.edits import Edit, Shape, edits
from sos_ray.errors import InputError
from sos_ray.formats import coco, images, names
from sos_ray.formats.classes import name_key
from sos_ray.stages import Summary
from sos_ray.stages.inputs import read_annotations
from sos_ray.storage import Place
from sos_ray.store.run import Run
from sos_ray.store.verdicts import Sheet, Verdict, decided
from sos_ray.table import MaskTable

log = logging.getLogger(__name__)

_TRACED = 0.75  # IoU of a mask and its exported outline, at the least
# What Label Studio puts before the name of a file that it has copied.
_COPY_MARK = re.compile(r"^.*[/\\][0-9a-f]{8}(__|-)|^[0-9a-f]{8}(__|-)")


def take_corrections(run: Run, before: Place, after: Place) -> Summary:
    """An image that `after` leaves out, or in which nothing changed, counts as not looked at."""
    old, new = read_annotations(before), read_annotations(after)
    if all(map(old.is_original, old.annotations)):
        raise InputError(
            f"{old.source} has no pseudo annotation. --before is the file that `export` wrote, "
            "and --after the editor's"
        )
    labeled = run.progress().labeled
    decisions, failures = decided(run.verdicts.actions(), labeled), dict[str, str]()
    in_run = names.match(old.names, labeled, run.listing().folder)
    changed, counts = dict[str, list[Edit]](), Counter[str]()
    for new_id, old_id in _same_images(old, new, failures).items():
        if not isinstance(name := in_run[old_id], str):
            if any(not old.is_original(each) for each in old.by_image.get(old_id, ())):
                failures[old.names[old_id]] = f"not labeled in {run.title}: {name}"
            continue
        size = Sheet.blank(name, labeled[name]).size
        if other := {old.images[old_id].size, new.images[new_id].size} - {size, None}:
            failures[name] = images.size_mismatch(size, other.pop() or size)
            continue
        every = edits(_shapes(old, old_id, size), _shapes(new, new_id, size))
        ours = [e for e in every if not (e.before and old.is_original(e.before.annotation))]
        counts["originals_changed"] += sum(e.change != "unchanged" for e in every if e not in ours)
        counts["images"] += 1
        if any(each.change != "unchanged" for each in ours):
            changed[name] = ours
            counts.update(each.change for each in ours)
    _require_plausible(counts, old, new, failures)
    rules, sheets = choice.Rules.of(MergeSettings(), run.manifest.values), []
    # The export may be from before a class was renamed. A name that is in use again stays.
    in_use = {*map(name_key, [*decisions.class_names(), *decisions.new_names.values()])}
    outdated = {key: name for key, name in decisions.new_names.items() if key not in in_use}
    for found in run.shards.masks({name: labeled[name] for name in changed}):
        blank = Sheet.blank(found.image, labeled[found.image])
        earlier = decisions.sheets.get(found.image, blank)
        verdicts = [_verdict(each, found, earlier, rules) for each in changed[found.image]]
        sheet = replace(blank, verdicts=tuple(verdicts)).renamed(outdated)
        if set(earlier.followed_by(sheet).verdicts) != set(earlier.verdicts):
            sheets.append(sheet)
    stored = run.verdicts.add(sorted(sheets, key=lambda each: each.image)) if sheets else None
    if counts["originals_changed"]:
        log.warning(
            "%d of your own annotations were changed too. Verdicts leave those alone: change them "
            "in your annotation file",
            counts["originals_changed"],
        )
    keys = "deleted", "renamed", "reshaped", "added", "originals_changed"
    return {
        "images": counts["images"],
        "images_changed": len(changed),
        **{key: counts[key] for key in keys},
        "stored": stored and str(run.verdicts.folder / stored),
        "failures": failures,
    }


def _require_plausible(
    counts: Counter[str], old: coco.Dataset, new: coco.Dataset, failures: dict[str, str]
) -> None:
    if not counts["images"]:
        cause = next((f". The first is {name}, {why}" for name, why in failures.items()), "")
        raise InputError(f"no image of {new.source} is in both {old.source} and the run{cause}")
    if not any(each.has_mask for each in new.annotations):
        raise InputError(
            f"{new.source} has no mask, so every one would count as deleted. Export it from the "
            "editor again, as COCO with polygons"
        )


def _same_images(old: coco.Dataset, new: coco.Dataset, failures: dict[str, str]) -> dict[int, int]:
    """The id in `old` for each in `new`."""
    ids = {name: image_id for image_id, name in old.names.items()}
    found = names.match(new.names, ids)
    lost = {i: new.names[i] for i, name in found.items() if not isinstance(name, str)}
    again = names.match({i: _COPY_MARK.sub("", name) for i, name in lost.items()}, ids)
    taken = set(found.values())
    found |= {i: name for i, name in again.items() if name not in taken}
    for image_id, cause in found.items():
        if not isinstance(cause, str):
            failures[new.names[image_id]] = f"not in {old.source}: {cause}"
    return {image_id: ids[name] for image_id, name in found.items() if isinstance(name, str)}


def _shapes(dataset: coco.Dataset, image_id: int, size: images.Size) -> list[Shape]:
    titles = _titles(dataset)
    own = dataset.by_image.get(image_id, ())
    shapes = (Shape(each, each.rle(size), titles[each.category_id]) for each in own)
    return [each for each in shapes if masks.areas([each.rle])[0]]


def _titles(dataset: coco.Dataset) -> Mapping[int, str | None]:
    titles = {each["id"]: str(each["name"]).strip() for each in dataset.categories}
    unnamed = "", name_key(coco.PSEUDO_CATEGORY)
    return {key: None if name_key(name) in unnamed else name for key, name in titles.items()}


def _verdict(edit: Edit, found: MaskTable, earlier: Sheet, rules: choice.Rules) -> Verdict:
    old = edit.before and _stored(edit.before, found, earlier, rules)
    if not edit.after:
        assert old
        return replace(old, ruling="wrong", class_name=None)
    name = edit.after.class_name
    if old and edit.change == "unchanged":
        return replace(old, ruling="spared", class_name=name)
    if old and edit.change == "renamed":
        return replace(old, ruling="right", class_name=name, score=1.0)
    counts, has_mask = edit.after.rle["counts"], edit.after.annotation.has_mask
    if old and has_mask:
        return Verdict(old.mask, "right", counts, name, drawn=old.drawn and "outline")
    mask = old.mask if old else _id_of(edit.after.rle, found)
    return Verdict(mask, "right", counts, name, drawn="outline" if has_mask else "box")


def _stored(shape: Shape, found: MaskTable, earlier: Sheet, rules: choice.Rules) -> Verdict:
    """The mask that was exported as `shape`, with its own pixels and id where it is still known."""
    score = shape.annotation.score
    for verdicts in obeying.standing(earlier), [v for v in earlier.verdicts if not v.stands]:
        overlaps = masks.iou([shape.rle], earlier.rles(verdicts))[0]
        if overlaps.max(initial=0) >= _TRACED:
            return verdicts[overlaps.argmax()]
    near = choice.cleaned(
        found.take(np.flatnonzero(masks.iou([shape.rle], found.rles)[0] > 0.5)), rules
    )
    overlaps = masks.iou([shape.rle], near.rles)[0]
    if overlaps.max(initial=0) >= _TRACED:
        best = int(overlaps.argmax())
        return Verdict(int(near.ids[best]), "spared", near.counts[best], score=score)
    return Verdict(_id_of(shape.rle, found), "spared", shape.rle["counts"], score=score)


def _id_of(rle: masks.Rle, found: MaskTable) -> int:
    return int(MaskTable.of(found.image, found.size, found.source, [rle], [1]).ids[0])
