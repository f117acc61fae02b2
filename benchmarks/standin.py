"""A cheap stand-in for the models, to measure and test the pipeline around them.

`python -m benchmarks.standin IMAGES RUN [OPTIONS]` labels with it. OPTIONS is a JSON object of
`StandIn`'s fields and of `label` settings.
"""

import json
import os
import sys
import time
import zlib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import typer
from PIL import Image

from sos_ray import masks
from sos_ray.cli.output import execute
from sos_ray.config import LabelSettings
from sos_ray.formats import writer
from sos_ray.formats.shards import DROP_RULES
from sos_ray.pipeline.label import Recipe, label_together


def rectangles(size: tuple[int, int], seed: int, count: int) -> list[dict[str, Any]]:
    """Stored masks that depend on the seed alone."""
    rng = np.random.default_rng(seed)
    corners = rng.random((count, 2)) * 0.7 * size
    boxes = np.hstack([corners, 2 + rng.random((count, 2)) * 0.3 * size]).astype(int).tolist()
    rles = [masks.to_rle(masks.rectangle(box), size[1], size[0]) for box in boxes]
    columns = zip(rles, masks.areas(rles).tolist(), masks.boxes(rles).tolist(), strict=True)
    return [
        {"counts": rle["counts"], "score": 1 - n / 1000, "area": area, "bbox": [*map(int, box)]}
        for n, (rle, area, box) in enumerate(columns)
    ]


@dataclass(frozen=True)
class StandIn:
    masks: int = 3
    seconds: float = 0  # an image
    deadly: str | None = None  # the name of an image that ends the process
    largest_batch: int = 1000  # a larger one runs out of memory
    trace: str | None = None  # a folder: each actor leaves its process id there

    def __call__(self, recipes: list[Recipe], device: str) -> "StandIn":
        return self

    def prepare(self, image: Image.Image, name: str) -> tuple[str, tuple[int, int], int]:
        return name, image.size, zlib.crc32(image.resize((8, 8), 0).tobytes())

    def process(self, batch: list[tuple[str, tuple[int, int], int]]) -> list[dict[str, Any]]:
        if self.trace:
            Path(self.trace, str(os.getpid())).touch()
        if len(batch) > self.largest_batch:
            import torch

            raise torch.OutOfMemoryError
        if any(name == self.deadly for name, _, _ in batch):
            os._exit(1)
        time.sleep(self.seconds * len(batch))
        rest = {"prompts": [], "prior": None, "dropped": dict.fromkeys(DROP_RULES, 0)}
        return [
            {"precision": "fp32", "arms": [{"masks": rectangles(size, seed, self.masks), **rest}]}
            for _, size, seed in batch
        ]


def label(images: Any, out: Any, annotations: Any = None, **options: Any) -> dict[str, Any]:
    own = {each.name: options.pop(each.name) for each in fields(StandIn) if each.name in options}
    recipe = Recipe.of(LabelSettings.of({"preset": "authors"} | options))
    return label_together({out: recipe}, images, annotations, StandIn(**own))[0]


if __name__ == "__main__":
    given = json.loads(sys.argv[3]) if len(sys.argv) > 3 else {}
    writer.COMMIT_SECONDS = given.pop("commit_seconds", writer.COMMIT_SECONDS)
    try:
        execute(lambda: label(sys.argv[1], sys.argv[2], **given), as_json=True)
    except typer.Exit as stop:
        sys.exit(stop.exit_code)
