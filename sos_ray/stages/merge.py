"""`merge`: a run's masks and the original annotations, as one COCO file."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any

import msgspec

from sos_ray.config import MergeSettings
from sos_ray.errors import InputError
from sos_ray.formats import coco, jsonio
from sos_ray.formats.classes import annotated_ids, ids_and_additions
from sos_ray.outputs import OutputFile
from sos_ray.stages import Summary, sources
from sos_ray.stages.inputs import made_from
from sos_ray.stages.judged import annotation_fields
from sos_ray.stages.pairing import Pairing, pair
from sos_ray.storage import Place
from sos_ray.store.run import Run
from sos_ray.store.verdicts import Sheet
from sos_ray.table import NONE, MaskTable

log = logging.getLogger(__name__)

_NEARLY_ALL = 0.95  # of the images: in a fully annotated pool, too, a few have no object

_CategoryIds = dict[str | None, coco.Id]
"""As written, by the class's name. None stands for the masks that have no class."""


def merge(run: Place, out: Place, annotations: Place | None = None, **values: Any) -> Summary:
    """Write originals and pseudo annotations to `out`. `values` are the `merge` settings.

    `run` is what `label` wrote, or a file of results.
    """
    settings = MergeSettings.of(values)
    with sources.opened(run, annotations) as store:
        return _merge(store, out, annotations, settings)


def _merge(store: Run, out: Place, annotations: Place | None, settings: MergeSettings) -> Summary:
    listing = store.listing()
    read = annotations, listing.annotations
    target = OutputFile(out, *store.parts(), annotations=read, recognise=made_from(annotations))
    if listing.annotations and not annotations:
        log.warning("No originals are merged. To add them: --annotations %s", listing.annotations)
    pairing = pair(store, annotations, settings, remember=True)
    if not pairing.labeled and not store.made_from:
        cause = next((f": {name}: {why}" for name, why in pairing.failures.items()), "")
        raise InputError(f"{store.title} has no labeled image to merge{cause}")
    dataset = pairing.originals
    ids = {name: dataset.images[image_id].written_id for name, image_id in pairing.ids.items()}
    as_text = any(isinstance(each, str) for each in ids.values())  # ids of two types do not sort
    for entry in listing.entries:
        if entry.name in pairing.labeled and entry.name not in ids:
            number = jsonio.stable_id(entry.name) if entry.id in dataset.images else entry.id
            ids[entry.name] = store.text_ids.get(number) or (f"id {number}" if as_text else number)
    categories, category_ids = _categories(dataset, settings.find, store.class_names)
    dropped: Counter[str] = Counter()
    with tempfile.TemporaryFile() as spool:
        # Shards come in any order. The file must not depend on that, so the masks wait on disk.
        places, pseudo, confirmed = {}, 0, 0
        for found in store.shards.masks(pairing.labeled):
            kept = pairing.select(found, dropped)
            sheet = pairing.decisions.sheets.get(found.image)
            new = _annotations(kept, sheet, ids[found.image], category_ids)
            places[found.image] = spool.tell(), spool.write(_ENCODER.encode_lines(new))
            pseudo += sum(each["pseudo"] for each in new)
            confirmed += sum(coco.CONFIRMED in each for each in new)
        first_id = dataset.next_id()
        in_order = (places[name] for name in sorted(places))
        coco.write(
            target,
            _images(pairing, ids),
            chain((each.raw for each in dataset.annotations), _numbered(spool, in_order, first_id)),
            categories,
            dataset.extra,
        )
    if dropped["cap"]:
        cut = dropped["cap"], pairing.rules.limit
        log.warning("%d masks are past merge.max_per_image, which is %d", *cut)
    _point_to_classes(pairing, store)
    return {
        "file": str(target),
        "images": len(dataset.images) + len(ids) - len(pairing.ids),
        "originals": sum(not each.pseudo for each in dataset.annotations),
        "pseudo": pseudo,
        "confirmed": confirmed or None,
        "pseudo_replaced": pairing.replaced or None,
        **(pairing.classes.summary() if pairing.classes else {}),
        "ranker": pairing.ranking.ranker and pairing.ranking.ranker.origin,
        "to_fit_a_ranker": pairing.to_fit,
        "dropped": dict(+dropped),
        "repairs": dict(dataset.repairs),
        "failed": len(pairing.failures),
        "failures": pairing.failures,
    }


def _point_to_classes(pairing: Pairing, run: Run) -> None:
    annotated, labeled = len(pairing.annotated), len(pairing.labeled)
    segmenter = run.manifest.values["segmenter"]
    if pairing.find == "objects" and pairing.decisions.class_names():
        log.warning("Your verdicts name classes. To name the other masks too: --find classes")
    elif (
        pairing.find == "objects"
        and segmenter != "detector"
        and 0 < annotated < _NEARLY_ALL * labeled
    ):
        log.warning(
            "Your annotations cover %d of %d images, and the new masks have no class. "
            "To find your own classes in the others: --find classes",
            *(annotated, labeled),
        )
    steered = any(head.guide for head in pairing.labeled.values())
    if pairing.classes and pairing.annotated and segmenter == "sam" and not steered:
        log.info("No examples steered this run. To find more: label --examples FILE --search-again")


def _categories(
    dataset: coco.Dataset, find: str, detected: list[str | None]
) -> tuple[list[dict[str, Any]], _CategoryIds]:
    """`detected` are the classes of a detector's results, which `dataset` may lack."""
    used = annotated_ids(dataset)
    pairs = zip(dataset.categories, dataset.written_categories(), strict=True)
    ids: _CategoryIds = {str(c["name"]): c["id"] for c in dataset.written_categories()}
    ids |= {str(c["name"]): c["id"] for own, c in pairs if own["id"] in used}
    if find == "classes":
        return dataset.written_categories(), ids
    if any(detected):
        wanted = [coco.PSEUDO_CATEGORY if name is None else name for name in detected]
        named, new = ids_and_additions(dataset, wanted)
        ids = {name: named[own] for name, own in zip(detected, wanted, strict=True)}
        return dataset.written_categories() + new, ids
    categories, ids[None] = _with_pseudo_category(dataset)
    return categories, ids


def _with_pseudo_category(dataset: coco.Dataset) -> tuple[list[dict[str, Any]], coco.Id]:
    categories = dataset.written_categories()
    for category in categories:
        if category["name"] == coco.PSEUDO_CATEGORY:
            return categories, category["id"]
    numbers = [each["id"] for each in categories if isinstance(each["id"], int)]
    new = max([0, *numbers]) + 1 if len(numbers) == len(categories) else "pseudo"
    return [*categories, {"id": new, "name": coco.PSEUDO_CATEGORY, "supercategory": "pseudo"}], new


def _images(pairing: Pairing, ids: dict[str, coco.Id]) -> Iterator[dict[str, Any]]:
    """Each image under the name that finds it in the image folder."""
    names = {image_id: name for name, image_id in pairing.ids.items()}
    for record in pairing.originals.images.values():
        yield record.fields() | {"file_name": names.get(record.id, record.name)}
    for name, head in pairing.labeled.items():
        if name not in pairing.ids:
            yield {"id": ids[name], "file_name": name, "width": head.width, "height": head.height}


def _annotations(
    found: MaskTable, sheet: Sheet | None, image_id: coco.Id, category_ids: _CategoryIds
) -> list[dict[str, Any]]:
    """As yet without their ids. A parent is given by its place in the list."""
    annotations = annotation_fields(found, sheet, image_id, [category_ids[c] for c in found.names])
    if found.parents is not None:
        family = zip(found.levels.tolist(), found.parents.tolist(), strict=True)
        for annotation, (level, parent) in zip(annotations, family, strict=True):
            if level:
                annotation |= {"part_level": level, "parent_id": None if parent == NONE else parent}
    return annotations


_ENCODER = msgspec.json.Encoder()


def _numbered(
    spool: IO[bytes], places: Iterable[tuple[int, int]], first: int
) -> Iterator[msgspec.Raw]:
    for offset, length in places:
        spool.seek(offset)
        if lines := spool.read(length).splitlines():
            numbered = (_with_id(line, first, n) for n, line in enumerate(lines))
            yield msgspec.Raw(b",\n".join(numbered))
            first += len(lines)


def _with_id(line: bytes, first: int, place: int) -> bytes:
    head, key, parent = line.rpartition(b'"parent_id":')
    if key and parent != b"null}":
        line = b"%b%b%d}" % (head, key, first + int(parent[:-1]))
    return b'{"id":%d,%b' % (first + place, line[1:])
