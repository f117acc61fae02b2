"""What a report is about: a run, a detector's results, or a merged file. Each gives a sample."""

import random
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from sos_ray.config import MergeSettings
from sos_ray.formats import coco, names
from sos_ray.formats.classes import ids_and_additions
from sos_ray.stages.judged import annotation_fields
from sos_ray.stages.pairing import pair
from sos_ray.storage import Place
from sos_ray.store.run import Run

_COUNTED = 2000  # images behind the charts
_NO_RECORD = coco.Raw(b"{}")


@dataclass
class Subject:
    title: str
    total: int  # of its images
    sample: coco.Dataset  # some of them in a random order, with their old and new annotations
    digests: dict[str, str | None] = field(default_factory=dict)  # these two are by image
    searches: dict[str, dict[str, Any]] = field(default_factory=dict)  # its prompts and prior
    dropped: Counter[str] = field(default_factory=Counter)
    expected: dict[str, dict[str, Any]] = field(default_factory=dict)  # by class
    failures: dict[str, str] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)  # names that only the annotation file has
    names: list[str] = field(default_factory=list)  # of all its images


def _sampled(every: Iterable[str], truth: coco.Dataset | None, seed: int) -> list[str]:
    """Those that have a truth come first, since they may be few."""
    every = list(every)
    random.Random(seed).shuffle(every)
    with_truth = set(names.match(truth.names, every).values()) if truth else set()
    return sorted(every, key=lambda name: name not in with_truth)[:_COUNTED]


def of_file(dataset: coco.Dataset, title: str, truth: coco.Dataset | None, seed: int) -> Subject:
    ids = {name: image_id for image_id, name in dataset.names.items()}
    images = {ids[name]: dataset.images[ids[name]] for name in _sampled(ids, truth, seed)}
    annotations = [each for image_id in images for each in dataset.by_image.get(image_id, ())]
    sample = coco.Dataset(dataset.source, images, annotations, dataset.categories)
    return Subject(title, len(dataset.images), sample, names=[*ids])


def of_run(
    run: Run,
    annotations: Place | None,
    rules: MergeSettings,
    truth: coco.Dataset | None,
    seed: int,
) -> Subject:
    """With the masks that `merge` would choose."""
    pairing = pair(run, annotations, rules, remember=False)
    heads = {name: pairing.labeled[name] for name in _sampled(pairing.labeled, truth, seed)}
    sample = coco.Dataset(str(run.title), categories=list(pairing.originals.categories))
    for number, (name, head) in enumerate(heads.items()):
        size = head.width or 0, head.height or 0
        sample.images[number] = coco.ImageRecord(number, number, name, size, _NO_RECORD)
    numbers = {name: number for number, name in sample.names.items()}
    category_ids = _category_ids(sample, run.class_names)
    subject = Subject(run.title.name, len(pairing.labeled), sample, names=[*pairing.labeled])
    for found in run.shards.masks(heads):
        kept, number = pairing.select(found, subject.dropped), numbers[found.image]
        sheet = pairing.decisions.sheets.get(found.image)
        new = annotation_fields(kept, sheet, number, [category_ids[each] for each in kept.names])
        for fields, level in zip(new, kept.levels.tolist(), strict=True):
            sample.annotations.append(coco.Annotation.of(fields | {"part_level": level}))
        sample.annotations += (
            a.changed(image_id=number) for a in pairing.originals_of(found.image)
        )
    for row in run.shards.rows(heads, ["file_name", "dropped", "prompts", "prior"]):
        subject.dropped.update(row["dropped"])
        subject.searches[row["file_name"]] = row
    subject.digests = {name: head.sha256 for name, head in heads.items()}
    subject.expected = pairing.classes.rows() if pairing.classes else {}
    subject.failures = {k: v for k, v in pairing.failures.items() if k not in pairing.absent}
    subject.absent = sorted(pairing.absent)
    if run.made_from and truth:
        _add_those_without_results(subject, truth, pairing.labeled)
    return subject


def _category_ids(sample: coco.Dataset, detected: list[str | None]) -> dict[str | None, coco.Id]:
    """By class. The categories that `sample` lacks are added to it."""
    ids: dict[str | None, coco.Id] = {str(each["name"]): each["id"] for each in sample.categories}
    named, new = ids_and_additions(sample, [coco.PSEUDO_CATEGORY, *filter(None, detected)])
    sample.categories += new
    ids.update(named.items())
    return ids | {None: named[coco.PSEUDO_CATEGORY]}


def _add_those_without_results(subject: Subject, truth: coco.Dataset, every: Iterable[str]) -> None:
    """Results leave out an image in which nothing was found. All of its objects are misses."""
    images = subject.sample.images
    matches = names.match(truth.names, every)
    lacking = [truth.images[i] for i, name in matches.items() if not isinstance(name, str)]
    subject.total += len(lacking)
    for number, record in enumerate(lacking[: _COUNTED - len(images)], len(images)):
        images[number] = coco.ImageRecord(number, number, record.name, record.size, _NO_RECORD)
