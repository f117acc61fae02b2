"""A run beside the original annotations, and the choice of its masks."""

import logging
import random
from collections import Counter
from dataclasses import dataclass

from sos_ray.config import MergeSettings
from sos_ray.errors import InputError
from sos_ray.formats import coco, images, jsonio, pool
from sos_ray.formats.run import Progress, Run
from sos_ray.formats.shards import Head
from sos_ray.formats.storage import Place
from sos_ray.formats.stored import StoredMasks, stored_masks
from sos_ray.labeling import choice
from sos_ray.labeling.ranking import fitting
from sos_ray.labeling.ranking.ranker import Ranker
from sos_ray.pipeline.inputs import read_annotations

log = logging.getLogger(__name__)

_FITTED_IMAGES = 1000


@dataclass
class Pairing:
    originals: coco.Dataset  # of the known classes alone
    labeled: dict[str, Head]  # the images whose masks can be used, by name
    ids: dict[str, int]  # of the images that the annotation file lists, by name
    failures: dict[str, str]
    rules: choice.Rules
    ranker: Ranker | None = None

    def originals_of(self, name: str) -> list[coco.Annotation]:
        return self.originals.by_image.get(self.ids.get(name), [])  # type: ignore[arg-type]

    def select(self, name: str, found: StoredMasks, dropped: Counter[str]) -> dict[int, float]:
        """The score of each mask to keep, by index, best first."""
        return choice.choose(found, self.originals_of(name), self.rules, self.ranker, dropped)


def pair(run: Run, annotations: Place | None, settings: MergeSettings, remember: bool) -> Pairing:
    """With `remember`, a newly chosen ranker is stored in the run."""
    dataset, listing = read_annotations(annotations, settings.known), run.listing()
    progress = Progress.of(listing.entries, run.shards.heads())
    failures = progress.failed | {entry.name: "not labeled yet" for entry in progress.pending}
    ids = {}
    names = pool.Names(entry.name for entry in listing.entries)
    for image_id, name in names.match(dataset.images.values()).items():
        record = dataset.images[image_id]
        if not isinstance(name, str):
            failures.setdefault(record.name, f"not in the run: {name}")
            continue
        ids[name] = image_id
        if head := progress.labeled.get(name):
            size = head.width or 0, head.height or 0
            record.size = record.size or size
            if record.size != size:
                hint = ". If EXIF rotation is the cause, label with --annotations"
                turned = record.size == size[::-1]
                failures[name] = images.size_mismatch(size, record.size) + hint * turned
                del progress.labeled[name]
    if dataset.images and listing.entries and not ids:
        raise InputError(f"none of the images of {dataset.source} is in the run {run.folder}")
    rules = choice.Rules.of(settings, run.manifest.settings)
    pairing = Pairing(dataset, progress.labeled, ids, failures, rules)
    if run.manifest.settings["ranking"]:
        pairing.ranker = _ranker(run, pairing, settings, remember)
    return pairing


def _ranker(run: Run, pairing: Pairing, settings: MergeSettings, remember: bool) -> Ranker:
    """The ranker that this run last used with these known classes, or else a new one."""
    shipped = Ranker.shipped(run.manifest.settings)
    if settings.ranker == "shipped":
        return shipped
    dataset = pairing.originals
    used = {each.category_id for each in dataset.annotations}
    classes = sorted({str(each["name"]) for each in dataset.categories if each["id"] in used})
    asked = settings.known if isinstance(settings.known, str) else ",".join(settings.known)
    file = run.rankers / f"{jsonio.fingerprint(asked.casefold() if classes else 'none')}.json"
    if file.is_file() and not settings.refit:
        stored = Ranker.read(file)
        # One that has seen a class which is no longer known would leak it.
        if set(stored.classes) <= set(classes):
            if classes:
                log.info("Ranking as before. To fit to today's annotations: --set merge.refit=true")
            return stored
    ranker = fitting.fit(examples(run, pairing), classes) or shipped
    if remember:
        jsonio.write(file, ranker)
    return ranker


def examples(run: Run, pairing: Pairing) -> list[fitting.Example]:
    """What fitting needs of a bounded sample of the annotated images, in a fixed order."""
    names = sorted(name for name in pairing.labeled if pairing.originals_of(name))
    names = random.Random(0).sample(names, min(len(names), _FITTED_IMAGES))
    found = stored_masks(run.shards, {name: pairing.labeled[name] for name in names})
    made = {
        name: fitting.example(each, pairing.originals_of(name)) for name, each in found if len(each)
    }
    return [made[name] for name in sorted(made)]
