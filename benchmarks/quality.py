"""Pseudo-label precision, recall and F1 of presets, ingredients and priors, as a study."""

import json
from pathlib import Path
from typing import Any

import typer

import sos_ray
from benchmarks.common import first_images, half

_AUTHORS: dict[str, Any] = {"label.preset": "authors"}
_SEARCH = {"label.ranking": False, "label.max_overlap": 0.3, "merge.max_per_image": 10}
ARMS: dict[str, dict[str, Any]] = {
    "authors": _AUTHORS,
    "paper": {"label.preset": "paper"},
    "ranked": {},
    "ranked-fixed-search": {"label.adaptive_search": False},
    "ranked-first-round": {"label.later_prompts": 0},
    "unranked-first-round": _SEARCH,
    "fast": {"label.preset": "fast"},
    "grid": _AUTHORS | {"label.prior": "grid", "label.grid_side": 16},
} | {
    prior: _AUTHORS | {"label.prior": prior}
    for prior in ("dist", "gt", "spx", "contour", "vocus2", "cam", "unet", "dino", "dinov2")
}


def main(
    data: Path,
    work: Path,
    arms: list[str],
    split: str = "test",
    annotations: Path | None = None,
    images: int | None = None,
    embeddings: Path | None = None,
    actors: int | None = None,
) -> None:
    """DATA holds images/ and instances.json of COCO. VOC is known.

    --annotations names the images to score, in place of a --split of instances.json.
    """
    work.mkdir(parents=True, exist_ok=True)
    if not annotations:
        annotations = half(data, split, work, images)
    elif images:
        annotations = first_images(annotations, images, work)
    config = {
        "out": work,
        "data": {"images": data / "images", "annotations": annotations, "pool": "annotations"},
        "label": {"embeddings": embeddings, "actors": actors},
        "merge": {"known": "voc", "refit": True},
        "study": {"arms": {name: ARMS[name] for name in arms}, "unet": {"iterations": 150}},
    }
    (work / "study.yaml").write_text(json.dumps(config, default=str))
    print(Path(sos_ray.study(work / "study.yaml")["table"]).read_text())


if __name__ == "__main__":
    typer.run(main)
