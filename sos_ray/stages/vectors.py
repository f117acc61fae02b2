"""Adding appearance vectors to a run's masks that lack them, without labeling again."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

from sos_ray import executor
from sos_ray.formats.pool import Entry
from sos_ray.stages.recipe import Recipe
from sos_ray.storage import Location
from sos_ray.store.rows import Row
from sos_ray.store.run import Progress
from sos_ray.store.writer import Writer

log = logging.getLogger(__name__)

_IMAGES_AT_ONCE = 5000  # their rows are in memory


def _build(recipe: Recipe, device: str) -> Any:
    from sos_ray.stages.label_actors import RowDescriber

    return RowDescriber(recipe.settings, device)


def add_vectors(writer: Writer, recipe: Recipe, folder: Location) -> int:
    """Returns the number of images that gained them."""
    if (model := recipe.appearance_model) is None:
        return 0
    writer.commit()
    if writer.commits:
        writer.reread()
    labeled = Progress.of(writer.listing.entries, writer.heads).labeled
    lacking = [
        entry
        for entry in writer.listing.entries
        if entry.name in labeled and labeled[entry.name].appearance_model != model
    ]
    lacking.sort(key=lambda entry: labeled[entry.name].shard)  # so that each is read about once
    starts = range(0, len(lacking), _IMAGES_AT_ONCE)
    return sum(_add(writer, recipe, folder, lacking[n : n + _IMAGES_AT_ONCE]) for n in starts)


def _add(writer: Writer, recipe: Recipe, folder: Location, entries: list[Entry]) -> int:
    stored = writer.run.shards.rows({entry.name: writer.heads[entry.name] for entry in entries})
    mark: Row = {"appearance_model": recipe.appearance_model}
    rows = {row["file_name"]: row | mark for row in stored}
    writer.add(row for row in rows.values() if not len(row["masks"]))
    tables = {name: row["masks"] for name, row in rows.items() if len(row["masks"])}
    if not tables:
        return 0
    todo, added = [entry for entry in entries if entry.name in tables], 0
    job = executor.ImageJob("appearance", partial(_build, recipe), folder, todo, recipe.settings)
    with executor.mapped(
        replace(job, inputs=tables, fetch=partial(recipe.fetch, vectors_alone=True))
    ) as results:
        for result in results:
            row = rows[result["file_name"]]
            if "error" in result or result["sha256"] != row["sha256"]:
                cause = result.get("error", "the file has changed")
                log.warning("%s keeps its masks, without vectors: %s", row["file_name"], cause)
            else:
                writer.add(
                    [row | {"masks": replace(row["masks"], appearance=result["appearance"])}]
                )
                added += 1
    return added
