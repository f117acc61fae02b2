"""`merge`: a run's masks and the original annotations, as one COCO file."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count
from typing import IO, Any

import msgspec

from sos_ray.config import MergeSettings
from sos_ray.errors import InputError
from sos_ray.formats import coco, images, pool
from sos_ray.formats.classes import known_ids
from sos_ray.formats.run import Progress, Run
from sos_ray.formats.shards import Head
from sos_ray.formats.storage import Place, output_file
from sos_ray.formats.stored import StoredMasks, stored_masks
from sos_ray.labeling import selection
from sos_ray.pipeline import Summary
from sos_ray.pipeline.inputs import read_annotations

log = logging.getLogger(__name__)

PSEUDO_CATEGORY = "pseudo object"


@dataclass
class Pairing:
    """A run beside the original annotations."""

    originals: coco.Dataset  # of the known classes alone
    labeled: dict[str, Head]  # the images whose masks can be used, by name
    ids: dict[str, int]  # of the images that the annotation file lists, by name
    failures: dict[str, str]
    max_overlap: float
    max_per_image: int

    def originals_of(self, name: str) -> list[coco.Annotation]:
        return self.originals.by_image.get(self.ids.get(name), [])  # type: ignore[arg-type]

    def select(self, name: str, found: StoredMasks, dropped: Counter[str]) -> list[int]:
        originals = self.originals_of(name)
        return selection.novel(found, originals, self.max_overlap, self.max_per_image, dropped)


def known_originals(annotations: Place | None, known: str | list[str]) -> coco.Dataset:
    if annotations is None:
        if known not in ("all", "none"):
            raise InputError(
                f"known is {known}, but no annotation file is given: add --annotations"
            )
        return coco.Dataset("")
    dataset = read_annotations(annotations)
    ids = known_ids(dataset, known)
    dataset.annotations = [each for each in dataset.annotations if each.category_id in ids]
    return dataset


def pair(run: Run, annotations: Place | None, settings: MergeSettings) -> Pairing:
    dataset, listing = known_originals(annotations, settings.known), run.listing()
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
    overlap = settings.max_overlap
    overlap = run.manifest.settings["max_overlap"] if overlap is None else overlap
    return Pairing(dataset, progress.labeled, ids, failures, overlap, settings.max_per_image)


def merge(run: Place, out: Place, annotations: Place | None = None, **values: Any) -> Summary:
    """Write the originals and the pseudo annotations to `out`. `values` are the `merge` settings."""
    settings, store = MergeSettings.of(values), Run(run)
    listing = store.listing()
    target = output_file(out, annotations, listing.annotations, *store.parts())
    if listing.annotations and not annotations:
        log.warning("No originals are merged. To add them: --annotations %s", listing.annotations)
    pairing = pair(store, annotations, settings)
    if not pairing.labeled:
        cause = next((f": {name}: {why}" for name, why in pairing.failures.items()), "")
        raise InputError(f"{store.folder} has no labeled image to merge{cause}")
    dataset = pairing.originals
    ids = dict(pairing.ids)
    for entry in listing.entries:
        if entry.name in pairing.labeled and entry.name not in ids:
            ids[entry.name] = pool.stable_id(entry.name) if entry.id in dataset.images else entry.id
    categories, category = _with_pseudo_category(dataset.categories)
    dropped: Counter[str] = Counter()
    with tempfile.TemporaryFile() as spool:
        # Shards come in any order. The file must not depend on that, so the masks wait on disk.
        places, pseudo = {}, 0
        for name, found in stored_masks(store.shards, pairing.labeled):
            kept = pairing.select(name, found, dropped)
            lines = _lines(found, kept, ids[name], category)
            places[name] = spool.tell(), spool.write(lines)
            pseudo += len(kept)
        first_id = max((each.id for each in dataset.annotations), default=0) + 1
        in_order = (places[name] for name in sorted(places))
        coco.write(
            target,
            _images(pairing, ids),
            chain((each.raw for each in dataset.annotations), _numbered(spool, in_order, first_id)),
            categories,
            dataset.extra,
        )
    return {
        "file": str(target),
        "images": len(dataset.images) + len(ids) - len(pairing.ids),
        "originals": len(dataset.annotations),
        "pseudo": pseudo,
        "dropped": dict(dropped),
        "repairs": dict(dataset.repairs),
        "failed": len(pairing.failures),
        "failures": pairing.failures,
    }


def _with_pseudo_category(categories: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], int]:
    for category in categories:
        if category["name"] == PSEUDO_CATEGORY:
            return categories, category["id"]
    number = max((category["id"] for category in categories), default=0) + 1
    return [*categories, {"id": number, "name": PSEUDO_CATEGORY, "supercategory": "pseudo"}], number


def _images(pairing: Pairing, ids: dict[str, int]) -> Iterator[dict[str, Any]]:
    """Each image under the name that finds it in the image folder."""
    names = {image_id: name for name, image_id in pairing.ids.items() if name in pairing.labeled}
    for record in pairing.originals.images.values():
        yield record.fields() | {"file_name": names.get(record.id, record.name)}
    for name, head in pairing.labeled.items():
        if name not in pairing.ids:
            yield {"id": ids[name], "file_name": name, "width": head.width, "height": head.height}


def _lines(found: StoredMasks, kept: list[int], image_id: int, category: int) -> bytes:
    """One annotation a line, as yet without its id."""
    boxes, areas, scores = (a.tolist() for a in (found.boxes, found.areas, found.scores))
    return _ENCODER.encode_lines(
        {
            "image_id": image_id,
            "category_id": category,
            "iscrowd": 0,
            "pseudo": True,
            "score": scores[index],
            "area": areas[index],
            "bbox": boxes[index],
            "segmentation": found.rle(index),
        }
        for index in kept
    )


_ENCODER = msgspec.json.Encoder()


def _numbered(
    spool: IO[bytes], places: Iterable[tuple[int, int]], first_id: int
) -> Iterator[msgspec.Raw]:
    numbers = count(max(1, first_id))
    for offset, length in places:
        spool.seek(offset)
        if lines := spool.read(length).splitlines():
            yield msgspec.Raw(b",\n".join(b'{"id":%d,%b' % (next(numbers), x[1:]) for x in lines))
