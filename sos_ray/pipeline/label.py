"""`label`: pseudo annotations for a pool of images, into a stored run."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from sos_ray.config import LabelSettings
from sos_ray.formats import pool, weights
from sos_ray.formats.pool import Entry
from sos_ray.formats.run import FORMAT_VERSION, Listing, Manifest, Progress, Run
from sos_ray.formats.storage import Location, Place, output_folder
from sos_ray.formats.writer import Writer
from sos_ray.pipeline import Summary, session
from sos_ray.pipeline.changes import unfinished
from sos_ray.pipeline.inputs import read_annotations
from sos_ray.pipeline.meter import Meter
from sos_ray.pipeline.status import describe

log = logging.getLogger(__name__)


def label(images: Place, out: Place, annotations: Place | None = None, **values: Any) -> Summary:
    """Label the images that the run at `out` lacks. `values` are the `label` settings.

    With `annotations`, the pool is that file's images, under its ids.
    """
    settings = LabelSettings.of(values)
    manifest = manifest_for(settings)
    local = {key: weights.absolute(getattr(settings, key)) for key in manifest.weights}
    if settings.embeddings:
        local["embeddings"] = Location.of(settings.embeddings).path
    build = partial(_build, settings.model_copy(update=local), manifest.weights)
    return label_with(build, manifest, images, out, annotations, settings)


def manifest_for(settings: LabelSettings) -> Manifest:
    keys = ["sam", "dino"] if settings.prior == "dino" else ["sam"]
    digests = {key: weights.identity(getattr(settings, key)) for key in keys}
    return Manifest(FORMAT_VERSION, settings.recipe(), digests)


def _build(settings: LabelSettings, digests: dict[str, str], device: str) -> Any:
    from sos_ray.labeling.rows import RowLabeler

    return RowLabeler(settings, digests, device)


def label_with(
    build: Callable[[str], Any],
    manifest: Manifest,
    images: Place,
    out: Place,
    annotations: Place | None,
    settings: LabelSettings,
) -> Summary:
    """`label` with any `worker.Model`, which `build` makes for a device."""
    started, listed_at = time.monotonic(), time.time_ns() // 10**6
    folder, target = pool.image_folder(images), output_folder(out)
    entries = pool.list_pool(folder, read_annotations(annotations) if annotations else None)
    listing = Listing(str(folder), str(Location.of(annotations)) if annotations else None, entries)
    run = Run.start(target, manifest)
    run.save_listing(listing)
    with closing(Writer(run, manifest, listing, listed_at)) as writer:
        todo = unfinished(writer, folder)
        writer.add(
            entry.row() | {"error": entry.problem}
            for entry in entries
            if entry.problem and entry.name not in writer.heads
        )
        work = _label(build, folder, todo, settings, writer) if todo else {}
    writer.heads.clear()
    summary = describe(run, Progress.of(listing.entries, run.shards.tidy()))
    if len(summary["precision"]) > 1:
        log.warning(
            "This run's images were labeled on different hardware: %s", summary["precision"]
        )
    return summary | {
        "processed": len(todo),
        **work,
        "seconds": round(time.monotonic() - started, 1),
    }


def _label(
    build: Callable[[str], Any],
    folder: Location,
    todo: list[Entry],
    settings: LabelSettings,
    writer: Writer,
) -> Summary:
    if session.cluster_address() is None:  # here, so that the download shows its progress
        for key, digest in writer.manifest.weights.items():
            weights.fetch(getattr(settings, key), digest)
    with session.connected():
        from sos_ray.pipeline.mapping import map_images

        results, masks = map_images(build, folder, todo, settings), 0
        with closing(results), Meter("label", len(todo)) as meter:
            for rows in results:
                meter.advance(len(rows))
                writer.add(rows)
                masks += sum(len(row.get("masks", ())) for row in rows)
    return {"new_masks": masks, "images_per_second": meter.rate and float(f"{meter.rate:.4g}")}
