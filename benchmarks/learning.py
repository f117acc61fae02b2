"""How good a detector `train` gives with its default settings, and how long the command takes."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import sos_ray
from benchmarks.common import command, subset, table

app = typer.Typer()

_ANNOTATED = 5
_LABELS: dict[str, dict[str, Any]] = {
    "fast": {"preset": "fast"},
    "ranked": {"preset": "ranked"},
    "authors": {"preset": "authors"},
    # SAM 2 scores its masks lower, and the authors' floor of 0.9 would leave it few.
    "authors-tiny": {"preset": "authors", "sam": "sam2-tiny", "min_score": 0.7},
}


def measured(
    labels: Path, images: Path, truth: Path, model: Path, *flags: object, known: str = "none"
) -> dict[str, Any]:
    """Train into `model`, and evaluate it on `truth` with the classes pooled."""
    training = command("train", labels, "--images", images, "--out", model, *flags)
    predicted = sos_ray.predict(model, images, results := model / "results.json", truth)
    metrics = sos_ray.evaluate(results, truth, known=known)
    return (
        {"minutes": training.seconds / 60 if training.output["trained"] else "done before"}
        | {key: training.output[key] for key in ("images", "iterations", "short_side")}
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
    arms: Annotated[list[str], typer.Argument(help=f"originals, or {', '.join(_LABELS)}")],
    iterations: int | None = None,
) -> None:
    """DATA holds images/, train.json and test.json. VOC is known, and the rest is evaluated."""
    images, originals = data / "images", data / "train.json"
    for arm in arms:
        labels, flags = originals, ["--known", "voc"]
        if arm != "originals":
            labels, flags = work / f"{arm}.json", []
            sos_ray.label(images, work / f"{arm}-run", originals, **_LABELS[arm])
            sos_ray.merge(work / f"{arm}-run", labels, originals, known="voc")
        model = work / (f"{arm}-{iterations}" if iterations else arm)
        flags += [f"--set=iterations={iterations}"] * bool(iterations)
        table({arm: measured(labels, images, data / "test.json", model, *flags, known="voc")})


if __name__ == "__main__":
    app()
