"""Fit the rankers that the package ships, on the VOC classes of the `dev` half alone."""

from importlib.resources import files
from pathlib import Path

import msgspec
import typer

from benchmarks.common import half
from sos_ray.config import LabelSettings, MergeSettings
from sos_ray.formats import jsonio
from sos_ray.formats.run import Run
from sos_ray.formats.storage import Location
from sos_ray.labeling.ranking import fitting
from sos_ray.labeling.ranking.ranker import shipped_name
from sos_ray.pipeline.experiment import run_folder
from sos_ray.pipeline.label import Recipe, label_together
from sos_ray.pipeline.pairing import examples, pair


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
    file = files("sos_ray.labeling.ranking") / shipped_name(run.manifest.settings)
    jsonio.write(Location.of(str(file)), msgspec.structs.replace(ranker, origin="shipped"))
    print(file)


if __name__ == "__main__":
    typer.run(main)
