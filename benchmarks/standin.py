"""A cheap stand-in for the models, to measure and test the pipeline around them.

`python -m benchmarks.standin IMAGES RUN [OPTIONS]` labels with it. OPTIONS is a JSON object of
`StandIn`'s fields and of `label` settings.
"""

import json
import os
import sys
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import typer
from PIL import Image

from sos_ray import masks
from sos_ray.cli.output import execute
from sos_ray.config import LabelSettings
from sos_ray.stages.label import label_together
from sos_ray.stages.recipe import Recipe
from sos_ray.store import writer
from sos_ray.store.rows import DROP_RULES
from sos_ray.table import APPEARANCE_LENGTH, MaskTable


def rectangles(name: str, size: tuple[int, int], seed: int, count: int) -> MaskTable:
    """Masks and vectors that depend on the seed alone."""
    rng = np.random.default_rng(seed)
    corners = rng.random((count, 2)) * 0.7 * size
    boxes = np.hstack([corners, 2 + rng.random((count, 2)) * 0.3 * size]).astype(int).tolist()
    rles = [masks.to_rle(masks.rectangle(box), size[1], size[0]) for box in boxes]
    vectors = rng.integers(-127, 128, (count, APPEARANCE_LENGTH), np.int8)
    return MaskTable.of(name, size, "sam", rles, 1 - np.arange(count) / 1000, appearance=vectors)


@dataclass(frozen=True)
class StandIn:
    masks: int = 3
    seconds: float = 0  # an image
    deadly: str | None = None  # the name of an image that ends the process
    largest_batch: int = 1000  # a larger one runs out of memory
    trace: str | None = None  # a folder: each actor has a file there, with a dot for each image
    offline: str | None = None  # a path to make: the actor that makes it can download nothing
    all_offline: bool = False  # nor can any other

    def __call__(self, recipes: list[Recipe], device: str) -> "StandIn":
        return self

    def fetch(self, recipes: list[Recipe]) -> None:
        if self.all_offline:
            sys.modules["sos_ray.executor.worker"].FETCH_PATIENCE_SECONDS = 1
        if self.offline:
            with suppress(FileExistsError):
                os.symlink(str(os.getpid()), self.offline)
            if self.all_offline or os.readlink(self.offline) == str(os.getpid()):
                raise OSError("the weights could not be downloaded")

    def prepare(self, image: Image.Image, name: str, _: object) -> tuple[str, tuple[int, int], int]:
        return name, image.size, zlib.crc32(image.resize((8, 8), 0).tobytes())

    def process(self, batch: list[tuple[str, tuple[int, int], int]]) -> list[dict[str, Any]]:
        if self.trace:
            with Path(self.trace, str(os.getpid())).open("a") as file:
                file.write("." * len(batch))
        if len(batch) > self.largest_batch:
            import torch

            raise torch.OutOfMemoryError
        if any(name == self.deadly for name, _, _ in batch):
            os._exit(1)
        time.sleep(self.seconds * len(batch))
        rest = {"prompts": [], "prior": None, "dropped": dict.fromkeys(DROP_RULES, 0)}
        return [
            {"precision": "fp32", "variants": [{"masks": rectangles(*image, self.masks), **rest}]}
            for image in batch
        ]


def label(images: Any, out: Any, annotations: Any = None, **options: Any) -> dict[str, Any]:
    own = {each.name: options.pop(each.name) for each in fields(StandIn) if each.name in options}
    recipe = Recipe.of(LabelSettings.of({"preset": "authors"} | options))
    model = StandIn(**own)
    return label_together({out: recipe}, images, annotations, model, model.fetch)[0]


if __name__ == "__main__":
    given = json.loads(sys.argv[3]) if len(sys.argv) > 3 else {}
    writer.COMMIT_SECONDS = given.pop("commit_seconds", writer.COMMIT_SECONDS)
    try:
        execute(lambda: label(sys.argv[1], sys.argv[2], **given), as_json=True)
    except typer.Exit as stop:
        sys.exit(stop.exit_code)
