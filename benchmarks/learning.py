"""How good a detector `train` gives with its default settings, and how long the command takes."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import sos_ray
from benchmarks.common import command, first_images, subset, table

app = typer.Typer()

_ANNOTATED = 5
_COCO_TEST_IMAGES = 195  # the rest of `fit.json` had a part in choosing the recipe


def measured(
    labels: Path, images: Path, truth: Path, model: Path, *flags: object, known: str = "none"
) -> dict[str, Any]:
    """Train into `model`, and evaluate it on `truth` with the classes pooled."""
    training = command("train", labels, "--images", images, "--out", model, *flags)
    predicted = sos_ray.predict(model, images, results := model / "results.json", truth)
    metrics = sos_ray.evaluate(results, truth, known=known)
    return (
        {"minutes": training.seconds / 60 if training.output["trained"] else "done before"}
        | {key: training.output[key] for key in ("images", "pseudo", "iterations", "short_side")}
        | {key: metrics[key] for key in ("ap", "ap50", "ar100")}
        | {"seconds to predict an image": 1 / predicted["images_per_second"]}
    )


@app.command()
def facade(
    data: Path,
    work: Path,
    arms: Annotated[list[str], typer.Argument(help="all, most, init, few or spread")],
) -> None:
    """`init` goes on from `most`, which lacks the last images. `spread` labels from `few`."""
    images, whole = data / "images", data / "train.json"
    content = json.loads(whole.read_text())
    pool = content["images"]
    labels = {
        "all": whole,
        "most": subset(content, pool[: round(len(pool) / 1.1)], work / "most.json"),
        "init": whole,
        "few": subset(content, pool[:_ANNOTATED], work / "few.json"),
        "spread": work / "spread.json",
    }
    if "spread" in arms:
        sos_ray.label(images, work / "run", whole, preset="fast", examples=labels["few"])
        sos_ray.merge(work / "run", labels["spread"], labels["few"], find="classes")
    for arm in arms:
        flags = ["--init", work / "most"] * (arm == "init")
        table({arm: measured(labels[arm], images, data / "test.json", work / arm, *flags)})


@app.command()
def coco(
    data: Path,
    work: Path,
    arms: Annotated[list[str], typer.Argument(help="originals, or a preset of `label`")],
    iterations: int = 1800,
) -> None:
    """Trains on DATA/unseen.json with VOC known, and looks for the other classes in fit.json."""
    images, originals = data / "images", data / "unseen.json"
    truth = first_images(data / "fit.json", _COCO_TEST_IMAGES, work)
    for arm in arms:
        labels, flags = originals, ["--known", "voc"]
        if arm != "originals":
            labels, flags = work / f"{arm}.json", []
            sos_ray.label(images, work / f"{arm}-run", originals, preset=arm)
            sos_ray.merge(work / f"{arm}-run", labels, originals, known="voc")
        flags += [f"--set=iterations={iterations}"]
        table({arm: measured(labels, images, truth, work / arm, *flags, known="voc")})


if __name__ == "__main__":
    app()
