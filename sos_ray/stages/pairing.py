"""A run beside the original annotations and a person's verdicts, and the choice of its masks."""

import logging
import random
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from sos_ray.config import MergeSettings
from sos_ray.curation import choice, contest, fitting, naming, obeying
from sos_ray.curation.ranker import Ranker
from sos_ray.errors import InputError
from sos_ray.formats import coco, images, jsonio, names, unreceipted
from sos_ray.formats.classes import annotated_names, keep_known, name_key
from sos_ray.formats.examples import require_objects
from sos_ray.outputs import OutputFile
from sos_ray.stages import judged
from sos_ray.stages.inputs import read_annotations
from sos_ray.storage import Place
from sos_ray.store import migrations
from sos_ray.store.run import Listing, Progress, Run
from sos_ray.store.shards import Head
from sos_ray.store.shelf import Shelf
from sos_ray.store.verdicts import Decisions, Sheet, decided
from sos_ray.table import MaskTable

if TYPE_CHECKING:  # it needs SciPy, whose import would slow every plain merge
    from sos_ray.stages.classes import Classes

log = logging.getLogger(__name__)

_DINOV2 = "backbones.dinov2"
_FITTED_IMAGES = 1000
_GROWTH_TO_TRY_AGAIN = 1.5  # of the annotated images, after a fit has lost
_JUDGED_IMAGES = 1000  # the newest, which are learned from. All are obeyed


@dataclass
class Pairing:
    originals: coco.Dataset  # of the known classes alone
    labeled: dict[str, Head]  # the images whose masks can be used, by name
    ids: dict[str, int]  # of the images that the annotation file lists, by name
    failures: dict[str, str]
    absent: set[str]  # of `failures`, the names that only the annotation file has
    rules: choice.Rules
    annotated: dict[str, int]  # of `ids`, the labeled images that have originals, of any class
    unknown_classes: set[str]  # the `name_key` of each class that `known` leaves out
    replaced: int  # pseudo annotations of an earlier merge, in the annotation file
    find: str = "objects"
    decisions: Decisions = field(default_factory=Decisions)
    ranking: choice.Ranking = field(default_factory=choice.Ranking)
    classes: "Classes | None" = None
    to_fit: str | None = None  # what more it takes to fit a ranker

    def originals_of(self, name: str) -> list[coco.Annotation]:
        return self.originals.by_image.get(self.ids.get(name), [])  # type: ignore[arg-type]

    def select(self, found: MaskTable, dropped: Counter[str]) -> MaskTable:
        """The masks to keep: those of the verdicts, those of the user's classes, and the others."""
        kept = self._choose(found, dropped)
        if sheet := self.decisions.sheets.get(found.image):
            stands = self._standing(sheet, found)
            kept = obeying.obeyed(kept, sheet, stands, self.rules.max_overlap, dropped)
        if self.classes and kept.class_names is not None:
            self.classes.found.update(kept.class_names)
        return kept

    def _choose(self, found: MaskTable, dropped: Counter[str]) -> MaskTable:
        originals = self.originals_of(found.image)
        if self.classes is None:
            return choice.choose(found, originals, self.rules, self.ranking, dropped)
        if self.find == "classes":
            return self.classes.select(found, originals, self.rules, dropped)
        named = self.classes.select(found, originals, self.rules, Counter())
        return naming.with_unnamed(named, found, originals, self.rules, self.ranking, dropped)

    def _standing(self, sheet: Sheet, found: MaskTable) -> MaskTable:
        """Less the masks of objects that have been annotated since."""
        wanted = [v for v in obeying.standing(sheet) if v.class_name or self.find != "classes"]
        table, originals = (
            obeying.as_table(sheet, wanted, found.source),
            self.originals_of(found.image),
        )
        return table.take(
            choice.novel(table, originals, obeying.SAME_OBJECT, len(table), Counter())
        )


def pair(run: Run, annotations: Place | None, settings: MergeSettings, remember: bool) -> Pairing:
    """With `remember`, a newly chosen ranker is stored in the run."""
    if settings.find != "objects" and run.made_from:
        raise InputError(f"find {settings.find} needs a run of `label`, and {run.title} is results")
    pairing = matched(run, run.listing(), annotations, settings, settings.find != "objects")
    if settings.find != "classes":
        add_ranker(run, pairing, settings, remember)
    decisions = decided(run.verdicts.actions(), pairing.labeled)
    if decisions.unplaced:
        log.warning(
            "%d verdicts are on images that have changed, or are not labeled now. They are kept, "
            "and not used",
            decisions.unplaced,
        )
    pairing = with_verdicts(pairing, decisions)
    if settings.find != "objects":
        _require_examples(run, pairing, settings)
    return taught(pairing, Shelf(run.shards, pairing.labeled), settings)


def matched(
    run: Run,
    listing: Listing,
    annotations: Place | None,
    settings: MergeSettings,
    needs_vectors: bool,
) -> Pairing:
    """The run's images beside those of the annotations. Nothing is learned yet."""
    dataset = read_annotations(annotations)
    with_originals = {each.image_id for each in dataset.annotations if dataset.is_original(each)}
    unknown = _class_keys(dataset) - _class_keys(keep_known(dataset, settings.known))
    progress = Progress.of(listing.entries, run.shards.heads())
    if progress.pending:  # which damage to a shard's index can also bring about
        run.shards.verify()
    failures = progress.failed | {entry.name: "not labeled yet" for entry in progress.pending}
    ids, absent, values = {}, set(), run.manifest.values
    lists_all = values["segmenter"] != "detector"  # results leave out an image without any
    files = {entry.name: entry.id for entry in listing.entries if entry.stamp}
    for image_id, name in names.match(dataset.names, files, listing.folder).items():
        record = dataset.images[image_id]
        if not lists_all and isinstance(name, str) and not _is_surely(record, name, files[name]):
            continue
        if not isinstance(name, str):
            if lists_all and record.name not in failures:
                failures[record.name] = f"not in the run: {name}"
                absent.add(record.name)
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
    if lists_all and dataset.images and listing.entries and not ids:
        name = next(iter(dataset.names.values()))
        raise InputError(
            f"none of the images of {dataset.source} is in the run {run.title}. "
            f"The first is {name}, {failures[name]}"
        )
    if needs_vectors:
        failures |= _drop_those_without_vectors(run, progress.labeled)
    anew = {image_id for name, image_id in ids.items() if name in progress.labeled}
    before = len(dataset.annotations)
    dataset.annotations = [
        a for a in dataset.annotations if a.confirmed or not (a.pseudo and a.image_id in anew)
    ]
    annotated = {name: i for name, i in ids.items() if i in with_originals and i in anew}
    return Pairing(
        dataset, progress.labeled, ids, failures, absent, choice.Rules.of(settings, values),
        annotated, unknown, before - len(dataset.annotations),
    )  # fmt: skip


def _class_keys(dataset: coco.Dataset) -> set[str]:
    return set(map(name_key, annotated_names(dataset)))


def with_verdicts(pairing: Pairing, decisions: Decisions) -> Pairing:
    """A copy that obeys them."""
    dataset = judged.renamed(pairing.originals, decisions.new_names)
    if pairing.unknown_classes:
        without = partial(judged.without_classes, keys=pairing.unknown_classes)
        decisions = replace(decisions, sheets={k: without(v) for k, v in decisions.sheets.items()})
    # What an earlier merge wrote of these verdicts gives way to them as they are now.
    anew = {pairing.ids.get(name) for name in decisions.sheets}
    kept = [each for each in dataset.annotations if not (each.confirmed and each.image_id in anew)]
    if replaced := len(dataset.annotations) - len(kept):
        dataset = replace(dataset, annotations=kept)
    dataset, decisions = judged.in_one_spelling(dataset, decisions)
    replaced += pairing.replaced
    return replace(pairing, originals=dataset, decisions=decisions, replaced=replaced)


def taught(pairing: Pairing, shelf: Shelf, settings: MergeSettings) -> Pairing:
    """A copy that has learned from the annotations and the verdicts what `settings` ask for."""
    sheets = list(pairing.decisions.sheets.values())[-_JUDGED_IMAGES:]
    pairing = replace(pairing, find=settings.find)
    if settings.find != "objects":
        from sos_ray.stages.classes import Classes

        known = pairing.originals, pairing.annotated, sheets
        pairing.classes = Classes.learn(shelf, *known, settings, pairing.rules)
    if settings.find != "classes" and sheets:
        from sos_ray.curation import correction

        def ranked(found: MaskTable) -> correction.Ranked:
            return found, pairing.ranking.objectness(found)

        tables = shelf.tables(each.image for each in sheets)
        said = [(each, ranked(tables[each.image])) for each in sheets]
        learned = correction.fit(said, [*map(ranked, shelf.sample)])
        pairing.ranking = replace(pairing.ranking, correction=learned)
    return pairing


def _require_examples(run: Run, pairing: Pairing, settings: MergeSettings) -> None:
    dataset = pairing.originals
    if pairing.decisions.class_names():
        return
    if not dataset.source:
        raise InputError(
            f"find {settings.find} learns from your annotations or verdicts: add --annotations, "
            "or name some masks in `sos-ray review`"
        )
    require_objects(dataset)
    if not any(any(map(dataset.is_original, pairing.originals_of(n))) for n in pairing.annotated):
        raise InputError(
            f"no annotated image of {dataset.source} is labeled in {run.title}, so there is "
            "nothing to learn from. They must be in the folder that `label` is given"
        )


def _drop_those_without_vectors(run: Run, labeled: dict[str, Head]) -> dict[str, str]:
    """Keep the images whose appearance vectors can be compared. Returns the others' failures."""
    remedy = "Run `sos-ray label` again, without appearance=false: it adds them without SAM"
    models = Counter(head.appearance_model for head in labeled.values() if head.appearance_model)
    if labeled and not models:
        raise InputError(f"{run.title} has no appearance vectors to tell classes by. {remedy}")
    commonest = max(sorted(models), key=models.__getitem__, default=None)
    lacking = [name for name, head in labeled.items() if head.appearance_model != commonest]
    for name in lacking:
        del labeled[name]
    return dict.fromkeys(lacking, f"its masks lack the others' appearance vectors. {remedy}")


def _is_surely(record: coco.ImageRecord, name: str, image_id: int) -> bool:
    """For a name in a file of results, among whose few a namesake would seem the only one."""
    return (
        record.id == image_id or names.ends_with(record.name, name) or names.is_foreign(record.name)
    )


def add_ranker(run: Run, pairing: Pairing, settings: MergeSettings, remember: bool) -> None:
    if run.manifest.values["ranking.enabled"]:
        pairing.ranking = choice.Ranking(_ranker(run, pairing, settings, remember))


def _ranker(run: Run, pairing: Pairing, settings: MergeSettings, remember: bool) -> Ranker:
    """The ranker that this run last chose for these known classes, or else a new one."""
    asked = settings.known if isinstance(settings.known, str) else ",".join(settings.known)
    sam2, voc = run.manifest.is_sam2(), asked.strip().casefold() == "voc"
    shipped = Ranker.shipped(sam2, voc, run.manifest.weights.get(_DINOV2))
    if settings.ranker == "shipped":
        return shipped
    classes = sorted(set(annotated_names(pairing.originals)))
    file = (
        run.rankers / f"{jsonio.fingerprint(asked.casefold() if classes or voc else 'none')}.json"
    )
    stored = Ranker.read(file) if file.is_file() and not settings.refit else None
    if stored and _still_holds(stored, classes, len(pairing.annotated)):
        log.info(
            "Ranking as before. To choose anew, by today's annotations: --set merge.refit=true"
        )
        return stored
    was_shipped = stored and stored.origin == "shipped"
    is_mistaken = stored and stored.offset == migrations.SHIPPED_OFFSETS_1[not sam2]
    ranker = stored if stored and was_shipped and not is_mistaken else shipped
    known = examples(run, pairing)
    if lacking := fitting.shortfall(known):
        if classes or settings.refit:
            pairing.to_fit = lacking
            log.info("The shipped ranker is used. To try a fit of your own, it takes %s", lacking)
    elif contest.fit_wins(known, ranker):
        ranker = fitting.fit(known, classes)
    else:
        log.info("The shipped ranker is used: a fit to your annotations did no better")
        ranker = msgspec.structs.replace(
            ranker, classes=classes, beat_a_fit_to=len(pairing.annotated)
        )
    if remember and ranker != stored:
        OutputFile(file, recognise=partial(unreceipted.is_document, dict)).write(
            jsonio.document(ranker)
        )
    return ranker


def _still_holds(stored: Ranker, classes: list[str], annotated: int) -> bool:
    if stored.origin == "fitted":  # one that has seen a class which is no longer known leaks it
        return set(stored.classes) <= set(classes)
    return stored.classes == classes and annotated < _GROWTH_TO_TRY_AGAIN * stored.beat_a_fit_to


def examples(run: Run, pairing: Pairing) -> list[fitting.Example]:
    """What fitting needs of a bounded sample of the annotated images, in a fixed order."""
    is_original = pairing.originals.is_original
    known = {name: [*filter(is_original, pairing.originals_of(name))] for name in pairing.ids}
    annotated = sorted(name for name in pairing.labeled if known.get(name))
    annotated = random.Random(0).sample(annotated, min(len(annotated), _FITTED_IMAGES))
    found = run.shards.masks({name: pairing.labeled[name] for name in annotated})
    made = {each.image: fitting.example(each, known[each.image]) for each in found if len(each)}
    return [made[name] for name in sorted(made)]
