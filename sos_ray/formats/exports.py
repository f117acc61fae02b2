"""A COCO file with masks, for editors that take polygons alone."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from sos_ray.config import ExportSettings
from sos_ray.formats import coco, jsonio, polygons


def to_coco(
    dataset: coco.Dataset, out: jsonio.Writable, settings: ExportSettings
) -> dict[str, Any]:
    """One polygon for each piece of a mask, with its holes cut in. Polygons stay as they are."""
    dataset.require_sizes()
    counts: Counter[str] = Counter()
    image_ids = _whole_numbers({i: record.written_id for i, record in dataset.images.items()}, 0)
    written = {c["id"]: dataset.category_ids.get(c["id"], c["id"]) for c in dataset.categories}
    category_ids = _whole_numbers(written, 1)  # CVAT takes category 0 for "no label"

    def annotations() -> Iterator[Any]:
        spare_id = dataset.next_id()
        for annotation in dataset.annotations:
            fields = annotation.fields()
            if isinstance(fields["segmentation"], dict):
                pieces = polygons.pieces(fields["segmentation"], settings.tolerance)
                fields["segmentation"] = [polygons.joined(p).ravel().tolist() for p in pieces]
                counts.update(traced=1, polygons=len(pieces))
            if settings.crowd_as_objects:
                fields["iscrowd"] = 0
            if isinstance(fields["id"], str):
                fields, spare_id = _with_id(fields, spare_id), spare_id + 1
            yield fields | {
                "image_id": image_ids[annotation.image_id],
                "category_id": category_ids[annotation.category_id],
            }

    records = (_with_id(record.fields(), image_ids[i]) for i, record in dataset.images.items())
    categories = [
        _with_id(each | {"id": written[each["id"]]}, category_ids[each["id"]])
        for each in dataset.categories
    ]
    coco.write(out, records, annotations(), categories, dataset.extra)
    return {"images": len(dataset.images), "annotations": len(dataset.annotations), **counts}


def _whole_numbers(written: Mapping[int, coco.Id], least: int) -> dict[int, int]:
    """Ids that editors take. Those that are text, or under `least`, get the next free numbers."""
    ids = {key: each for key, each in written.items() if isinstance(each, int) and each >= least}
    others = [key for key in written if key not in ids]
    return ids | {key: new for new, key in enumerate(others, max(ids.values(), default=0) + 1)}


def _with_id(fields: dict[str, Any], new: int) -> dict[str, Any]:
    return fields if fields["id"] == new else fields | {"id": new, "original_id": fields["id"]}
