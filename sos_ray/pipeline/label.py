"""`label`: pseudo annotations for a pool of images, into a stored run."""

import hashlib
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from sos_ray.config import LabelSettings
from sos_ray.formats import model as model_folder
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


@dataclass(frozen=True)
class Recipe:
    """Settings whose paths hold in any process, and the identity of what they name."""

    settings: LabelSettings
    manifest: Manifest

    @staticmethod
    def of(settings: LabelSettings) -> "Recipe":
        digests = {key: weights.identity(getattr(settings, key)) for key in settings.weights()}
        paths = {key: weights.absolute(getattr(settings, key)) for key in digests}
        for key in ("embeddings", "model", "prior_source"):
            if place := getattr(settings, key):
                paths[key] = str(Location.of(place))
        if settings.model:
            digests["model"] = _model_identity(settings.model, "bottom-up")
        if (source := settings.prior_source) and settings.prior == "unet":
            digests["prior_source"] = _model_identity(source, "unet")
        elif source and settings.prior in ("maps", "deepgaze"):
            digests["prior_source"] = str(pool.image_folder(source))
        elif source:
            digests["prior_source"] = hashlib.sha256(Location.of(source).read_input()).hexdigest()
        manifest = Manifest(FORMAT_VERSION, settings.recipe(), digests)
        return Recipe(settings.model_copy(update=paths), manifest)

    def fetch(self) -> None:
        for key in self.settings.weights():
            weights.fetch(getattr(self.settings, key), self.manifest.weights[key])


def _model_identity(model: str, preset: str) -> str:
    file = model_folder.weights_file(model)
    return model_folder.describe(file, preset).summary["worker_digests"][0]


def label(images: Place, out: Place, annotations: Place | None = None, **values: Any) -> Summary:
    """Label the images that the run at `out` lacks. `values` are the `label` settings.

    With `annotations`, the pool is that file's images, under its ids.
    """
    return label_together({out: Recipe.of(LabelSettings.of(values))}, images, annotations)[0]


def _build(recipes: list[Recipe], device: str) -> Any:
    from sos_ray.labeling.rows import RowLabeler

    for recipe in recipes:
        recipe.fetch()
    return RowLabeler([recipe.settings for recipe in recipes], device)


def label_together(
    recipes: dict[Place, Recipe],
    images: Place,
    annotations: Place | None = None,
    build: Callable[[list[Recipe], str], Any] = _build,
) -> list[Summary]:
    """Fill several runs in one pass over the pool. They must agree in `LabelSettings.shared`.

    `build` makes the `worker.Model` for a device. Its rows hold each recipe's columns under `arms`.
    """
    started, listed_at = time.monotonic(), time.time_ns() // 10**6
    folder, targets = pool.image_folder(images), [output_folder(out) for out in recipes]
    entries = pool.list_pool(folder, read_annotations(annotations) if annotations else None)
    source = str(Location.of(annotations)) if annotations else None
    arms = []
    with ExitStack() as stack:
        for target, recipe in zip(targets, recipes.values(), strict=True):
            run, listing = Run.start(target, recipe.manifest), Listing(str(folder), source, entries)
            run.save_listing(listing)
            writer = stack.enter_context(closing(Writer(run, recipe.manifest, listing, listed_at)))
            arms.append(_Arm(recipe, writer, {e.name: e for e in unfinished(writer, folder)}))
            writer.add(
                entry.row() | {"error": entry.problem}
                for entry in entries
                if entry.problem and entry.name not in writer.heads
            )
        busy = [arm for arm in arms if arm.todo]
        rate = _label(build, folder, busy) if busy else None
    return [arm.summary(rate, started) for arm in arms]


@dataclass
class _Arm:
    recipe: Recipe
    writer: Writer
    todo: dict[str, Entry]
    masks: int = 0

    def summary(self, rate: float | None, started: float) -> Summary:
        run = self.writer.run
        self.writer.heads.clear()
        summary = describe(run, Progress.of(self.writer.listing.entries, run.shards.tidy()))
        if len(summary["precision"]) > 1:
            log.warning("This run was labeled on different hardware: %s", summary["precision"])
        return summary | {
            "processed": len(self.todo),
            "new_masks": self.masks,
            "images_per_second": rate and float(f"{rate:.4g}"),
            "seconds": round(time.monotonic() - started, 1),
        }


def _label(
    build: Callable[[list[Recipe], str], Any], folder: Location, arms: list[_Arm]
) -> float | None:
    """Returns the images a second."""
    recipes = [arm.recipe for arm in arms]
    todo = list({name: entry for arm in arms for name, entry in arm.todo.items()}.values())
    if build is _build and session.cluster_address() is None:
        for recipe in recipes:  # here, so that the download shows its progress
            recipe.fetch()
    with session.connected():
        from sos_ray.pipeline.mapping import map_images

        results = map_images(partial(build, recipes), folder, todo, recipes[0].settings)
        with closing(results), Meter("label", len(todo)) as meter:
            for rows in results:
                meter.advance(len(rows))
                for index, arm in enumerate(arms):
                    own = [
                        row | row["arms"][index] if "arms" in row else row
                        for row in rows
                        if row["file_name"] in arm.todo
                    ]
                    arm.writer.add(own)
                    arm.masks += sum(len(row.get("masks", ())) for row in own)
    return meter.rate
