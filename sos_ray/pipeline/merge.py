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
from sos_ray.formats import coco, pool
from sos_ray.formats.run import Run
from sos_ray.formats.storage import Place, output_file
from sos_ray.formats.stored import StoredMasks, stored_masks
from sos_ray.pipeline import Summary
from sos_ray.pipeline.pairing import Pairing, pair

log = logging.getLogger(__name__)

PSEUDO_CATEGORY = "pseudo object"


def merge(run: Place, out: Place, annotations: Place | None = None, **values: Any) -> Summary:
    """Write originals and pseudo annotations to `out`. `values` are the `merge` settings."""
    settings, store = MergeSettings.of(values), Run(run)
    listing = store.listing()
    target = output_file(out, annotations, listing.annotations, *store.parts())
    if listing.annotations and not annotations:
        log.warning("No originals are merged. To add them: --annotations %s", listing.annotations)
    pairing = pair(store, annotations, settings, remember=True)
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
        first_id = max(chain([0], (each.id for each in dataset.annotations))) + 1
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
    return {
        "file": str(target),
        "images": len(dataset.images) + len(ids) - len(pairing.ids),
        "originals": len(dataset.annotations),
        "pseudo": pseudo,
        "ranker": pairing.ranker and pairing.ranker.origin,
        "dropped": dict(+dropped),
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


def _lines(found: StoredMasks, kept: dict[int, float], image_id: int, category: int) -> bytes:
    """One annotation a line, as yet without its id. A parent is given by its line."""
    boxes, areas = found.boxes.tolist(), found.areas.tolist()
    annotations = [
        {
            "image_id": image_id,
            "category_id": category,
            "iscrowd": 0,
            "pseudo": True,
            "score": score,
            "area": areas[index],
            "bbox": boxes[index],
            "segmentation": found.rle(index),
        }
        for index, score in kept.items()
    ]
    if found.parents:
        lines = {index: line for line, index in enumerate(kept)}
        for annotation, index in zip(annotations, kept, strict=True):
            above = found.ancestors(index)
            parent = next((lines[each] for each in above if each in lines), None)
            annotation |= {"part_level": len(above), "parent_id": parent} if above else {}
    return _ENCODER.encode_lines(annotations)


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
