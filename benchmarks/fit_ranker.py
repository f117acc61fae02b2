"""Fit the rankers that the package ships, on the VOC classes of the `dev` half alone."""

from importlib.resources import files
from pathlib import Path

import msgspec
import typer

from benchmarks.common import half
from sos_ray.config import LabelSettings, MergeSettings
from sos_ray.curation import fitting
from sos_ray.curation.ranker import shipped_name
from sos_ray.formats import jsonio
from sos_ray.stages.experiment import run_folder
from sos_ray.stages.label import label_together
from sos_ray.stages.pairing import examples, pair
from sos_ray.stages.recipe import Recipe
from sos_ray.storage import Location
from sos_ray.store.run import Run


def main(data: Path, work: Path, preset: str = "ranked", embeddings: Path | None = None) -> None:
    """DATA holds images/ and instances.json of COCO."""
    annotations = half(data, "dev", work)
    recipe = Recipe.of(LabelSettings.of({"preset": preset, "embeddings": embeddings}))
    folder = run_folder(Location.of(work / "labels"), recipe)
    label_together({folder: recipe}, data / "images", annotations)
    run = Run(folder)
    pairing = pair(run, annotations, MergeSettings(known="voc", ranker="shipped"), remember=False)
    ranker = fitting.fit(examples(run, pairing), [])
    if ranker is None:
        raise SystemExit("too few known objects to fit a ranker")
    file = files("sos_ray.curation") / shipped_name(run.manifest.is_sam2())
    Location.of(str(file)).write(jsonio.document(msgspec.structs.replace(ranker, origin="shipped")))
    print(file)


if __name__ == "__main__":
    typer.run(main)
