"""Opening masks for `merge`, `report` and `export`: a run, or a detector's results as one."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from sos_ray.formats import annotations as annotation_files
from sos_ray.formats import coco, results
from sos_ray.formats.pool import Entry
from sos_ray.storage import Location, Place
from sos_ray.store.manifest import FORMAT_VERSION, Manifest
from sos_ray.store.rows import DROP_RULES, Row
from sos_ray.store.run import Listing, Run
from sos_ray.table import MaskTable

_DETECTOR = {
    "preset": "detector",
    "segmenter": "detector",
    "ranking": {"enabled": False},
    "selection": {"max_overlap": 0.5},
}


@contextmanager
def opened(place: Place, annotations: Place | None = None) -> Iterator[Run]:
    """A results file becomes a temporary run. `annotations` name the images that it does not."""
    source = Location.of(place)
    source.reach()
    if not source.is_file():
        yield Run(source)
        return
    found = results.read_named(
        source, lambda: annotation_files.read(annotations) if annotations else None
    )
    entries = [Entry(table.image, coco.id_number(key), "results") for key, table in found.items()]
    with tempfile.TemporaryDirectory() as folder:
        run = Run.start(Location.of(folder), Manifest(FORMAT_VERSION, _DETECTOR, {}))
        run.made_from.append(source)
        run.text_ids = {coco.id_number(key): key for key in found if isinstance(key, str)}
        run.class_names = sorted({name for each in found.values() for name in each.names}, key=str)
        run.save_listing(Listing("", None, entries))
        run.shards.append(
            [entry.row() | _row(t) for entry, t in zip(entries, found.values(), strict=True)]
        )
        del found
        yield run


def _row(found: MaskTable) -> Row:
    width, height = found.size
    columns = {"width": width, "height": height, "upright": True, "listed_at": 0, "prompts": []}
    return columns | {
        "dropped": dict.fromkeys(DROP_RULES, 0),
        "masks": found.take(found.areas.nonzero()[0]),
    }
