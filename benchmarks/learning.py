"""Whether training learns: a few images by heart, and the method's claim on held-out images."""

from pathlib import Path
from typing import Any

import typer

import sos_ray
from benchmarks.common import half, table
from sos_ray.config import Settings
from sos_ray.executor import session
from sos_ray.stages.experiment import Experiment
from sos_ray.storage import Location

app = typer.Typer()

_SMALL = {"mmdet_config": Path(__file__).with_name("small_mask_rcnn.py"), "batch_size": 2}


@app.command()
def overfit(data: Path, work: Path, iterations: int = 400, short_side: int = 320) -> None:
    """Train on the first 8 images of the `dev` half, and evaluate on the same."""
    truth, images, model = half(data, "dev", work, 8), data / "images", work / "overfit"
    with session.kept_open():
        sos_ray.train(truth, images, model, iterations=iterations, short_side=short_side, **_SMALL)
        sos_ray.predict(model, images, work / "overfit.json", truth)
    table({"8 images": sos_ray.evaluate(work / "overfit.json", truth)})


@app.command()
def compare(
    data: Path,
    work: Path,
    iterations: int = 240,
    short_side: int = 224,
    embeddings: Path | None = None,
) -> None:
    """Train on the `dev` half with VOC known, and evaluate on the `test` half's other classes."""
    images, rows = data / "images", {}
    files = {"annotations": half(data, "dev", work), "truth": half(data, "test", work)}
    with session.kept_open():
        for name in ("originals", "authors", "ranked"):
            values: dict[str, Any] = {
                "out": work / name,
                "data": {"images": images, "test_images": images, "pool": "annotations", **files},
                "merge": {"known": "voc", "refit": True},
                "train": _SMALL | {"iterations": iterations, "short_side": short_side},
                "evaluate": {"known": "voc"},
            }
            if name == "originals":
                values["method"] = "mask-rcnn"
            else:
                values["label"] = {"preset": name, "embeddings": embeddings}
            summary = Experiment(Settings.of(values), Location.of(work / "labels")).run()
            rows[name] = {key: summary["evaluate"][key] for key in ("ap", "ap50", "ar100")}
    table(rows)


if __name__ == "__main__":
    app()
