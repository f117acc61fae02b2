"""`label`: pseudo annotations for a pool of images, into a stored run."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

from sos_ray import executor
from sos_ray.config import LabelSettings
from sos_ray.config.keys import short_name
from sos_ray.errors import InputError
from sos_ray.executor import session
from sos_ray.formats import pool
from sos_ray.formats.examples import Examples
from sos_ray.outputs import output_folder
from sos_ray.stages import Summary
from sos_ray.stages.changes import unfinished
from sos_ray.stages.inputs import read_annotations
from sos_ray.stages.recipe import Recipe
from sos_ray.stages.status import describe
from sos_ray.stages.vectors import add_vectors
from sos_ray.storage import Location, Place
from sos_ray.store.rows import Row
from sos_ray.store.run import Listing, Progress, Run
from sos_ray.store.writer import Writer

log = logging.getLogger(__name__)

_GPU_BYTES_OF_MODELS = 3e9
_GPU_BYTES_AN_IMAGE = 1e9  # in half precision


def label(images: Place, out: Place, annotations: Place | None = None, **values: Any) -> Summary:
    """Label the images that the run at `out` lacks. `values` are the `label` settings.

    With `annotations`, the pool is that file's images, under its ids.
    """
    return label_together({out: Recipe.of(LabelSettings.of(values))}, images, annotations)[0]


def _build(recipes: list[Recipe], device: str) -> Any:
    from sos_ray.stages.label_actors import RowLabeler

    return RowLabeler([r.settings for r in recipes], device, [r.examples for r in recipes])


def _fetch(recipes: list[Recipe]) -> None:
    for recipe in recipes:
        recipe.fetch()


def label_together(
    recipes: dict[Place, Recipe],
    images: Place,
    annotations: Place | None = None,
    build: Callable[[list[Recipe], str], Any] = _build,
    fetch: Callable[[list[Recipe]], None] = _fetch,
) -> list[Summary]:
    """Fill several runs in one pass over the pool. They must agree in `LabelSettings.shared`.

    `build` makes the `executor.Model`. Its rows hold each recipe's columns under `variants`.
    `fetch` downloads what it needs.
    """
    started, listed_at = time.monotonic(), time.time_ns() // 10**6
    folder, targets = pool.image_folder(images), [output_folder(out) for out in recipes]
    entries = pool.list_pool(folder, read_annotations(annotations) if annotations else None)
    source = str(Location.of(annotations)) if annotations else None
    steered, fillings = [_with_examples(recipe, folder) for recipe in recipes.values()], []
    with session.kept_open(), ExitStack() as stack:
        for target, recipe in zip(targets, steered, strict=True):
            run, listing = Run.start(target, recipe.manifest), Listing(str(folder), source, entries)
            run.save_listing(listing)
            recipe = _as_begun(recipe, run)
            writer = stack.enter_context(closing(Writer(run, recipe.manifest, listing, listed_at)))
            fillings.append(_Filling(recipe, writer, folder))
            writer.add(
                entry.row() | {"error": entry.problem}
                for entry in entries
                if entry.problem and entry.name not in writer.heads
            )
        busy = [filling for filling in fillings if filling.todo]
        rate = _label(build, fetch, folder, busy) if busy else None
        for filling in fillings:
            filling.described = add_vectors(filling.writer, filling.recipe, folder)
    return [filling.summary(rate, started) for filling in fillings]


def _with_examples(recipe: Recipe, folder: Location) -> Recipe:
    settings = recipe.settings
    if settings.examples is None:
        if settings.search_again:
            raise InputError("search_again needs examples to search by: add --examples")
        return recipe
    dataset = read_annotations(settings.examples, settings.examples_known)
    return replace(recipe, examples=Examples.find(dataset, folder))


def _as_begun(recipe: Recipe, run: Run) -> Recipe:
    """So that all of a run's images are labeled in one way."""
    used, before = recipe.manifest.identity(), run.manifest.as_before
    if lacking := [short_name(key) for key in before if used.get(key, before[key]) != before[key]]:
        log.info(
            "%s began without %s, and goes on so. To have them, take another --out",
            *(run.folder, " and ".join(lacking)),
        )
    return replace(recipe, settings=recipe.settings.changed(before))


class _Filling:
    """One of the runs that are being filled."""

    def __init__(self, recipe: Recipe, writer: Writer, folder: Location) -> None:
        self.recipe, self.writer, self.masks, self.described = recipe, writer, 0, 0
        self.guide = recipe.examples.digest if recipe.examples else None
        required = self.guide if recipe.settings.search_again else None
        self.todo = {entry.name: entry for entry in unfinished(writer, folder, required)}
        if self.todo and not self.guide and any(head.guide for head in writer.heads.values()):
            log.warning("Examples steered this run before. To steer these images too: --examples")

    def add(self, rows: list[Row]) -> None:
        described = {"appearance_model": self.recipe.appearance_model, "guide": self.guide}
        self.writer.add(row | described if "masks" in row else row for row in rows)
        self.masks += sum(len(row.get("masks", ())) for row in rows)

    def summary(self, rate: float | None, started: float) -> Summary:
        run = self.writer.run
        self.writer.heads.clear()
        progress = Progress.of(self.writer.listing.entries, run.shards.compact())
        summary = describe(run, progress)
        if self.guide:
            earlier = sum(head.guide != self.guide for head in progress.labeled.values())
            summary["searched_before_these_examples"] = earlier
            if earlier:
                log.warning(
                    "%d images were searched before these examples, and keep their masks. "
                    "To search them with these: --search-again",
                    earlier,
                )
        if len(summary["precision"]) > 1:
            log.warning("This run was labeled on different hardware: %s", summary["precision"])
        return summary | {
            "processed": len(self.todo),
            "new_masks": self.masks,
            "vectors_added": self.described or None,
            "images_per_second": rate,
            "seconds": round(time.monotonic() - started, 1),
        }


def _label(
    build: Callable[[list[Recipe], str], Any],
    fetch: Callable[[list[Recipe]], None],
    folder: Location,
    fillings: list[_Filling],
) -> float | None:
    """Returns the images a second."""
    recipes = [filling.recipe for filling in fillings]
    todo = list(
        {name: entry for filling in fillings for name, entry in filling.todo.items()}.values()
    )
    if session.cluster_address() is None:
        fetch(recipes)  # here, so that the download shows its progress
    job = executor.ImageJob(
        "label",
        partial(build, recipes),
        folder,
        todo,
        recipes[0].settings,
        fetch=partial(fetch, recipes),
        gpu_bytes=_gpu_bytes(recipes[0].settings),
    )
    with executor.mapped(job) as results:
        for rows in results.by_task():
            for index, filling in enumerate(fillings):
                own = (row for row in rows if row["file_name"] in filling.todo)
                filling.add([r | r["variants"][index] if "variants" in r else r for r in own])
    return results.meter.rate


def _gpu_bytes(settings: LabelSettings) -> float:
    images = (settings.batch_size or executor.GPU_BATCH) * (
        2 if settings.precision == "fp32" else 1
    )
    return _GPU_BYTES_OF_MODELS + images * _GPU_BYTES_AN_IMAGE
