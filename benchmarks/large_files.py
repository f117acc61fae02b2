"""`evaluate`, `merge`, `report` and `status` at COCO's size, on real shapes, repeated."""

import hashlib
import json
import os
import random
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import typer

from benchmarks.common import Timed, command, table, timed
from sos_ray import masks
from sos_ray.config import LabelSettings
from sos_ray.formats import coco, jsonio, pool
from sos_ray.stages.recipe import Recipe
from sos_ray.storage import Location
from sos_ray.store.rows import DROP_RULES
from sos_ray.store.run import Listing, Run
from sos_ray.store.shards import ROWS_PER_SHARD
from sos_ray.table import APPEARANCE_LENGTH, MaskTable

_ORIGINALS_AN_IMAGE = 860 / 118


def scenes(data: Path, count: int) -> list[dict[str, Any]]:
    """Each sample image with its polygons, and with `count` masks: its own shapes and others'."""
    sample, rng = coco.read(data / "instances.json"), random.Random(0)
    everything = [each for each in sample.annotations if not each.crowd]
    result = []
    for record in sample.images.values():
        own = [each for each in sample.by_image[record.id] if not each.crowd]
        width, height = sample.size(record.id)
        rles = []
        while len(rles) < count:
            shape = rng.choice(own if own and rng.random() < 0.25 else everything).segmentation()
            moved = [[value + rng.uniform(-2, 2) for value in piece] for piece in shape]
            if masks.areas([rle := masks.to_rle(moved, height, width)])[0]:
                rles.append(rle)
        keep = round(len(own) * _ORIGINALS_AN_IMAGE * len(sample.images) / len(everything) + 0.05)
        result.append(
            {"record": record, "own": [each.fields() for each in own[:keep]], "rles": rles}
        )
    return result


def write_truth(file: Path, repeated: list[dict[str, Any]], categories: list[Any]) -> None:
    objects = ((n, each) for n, scene in enumerate(repeated, 1) for each in scene["own"])
    coco.write(
        Location.of(file),
        (
            s["record"].fields() | {"id": n, "file_name": f"{n}.jpg"}
            for n, s in enumerate(repeated, 1)
        ),
        (each | {"id": k, "image_id": n} for k, (n, each) in enumerate(objects, 1)),
        categories,
    )


def rows(
    data: Path, repeated: list[dict[str, Any]], entries: list[Any], vectors: bool
) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(0)
    for scene, entry in zip(repeated, entries, strict=True):
        if "row" not in scene:
            rles, record = scene["rles"], scene["record"]
            scores = 1 - np.arange(len(rles)) / 1000
            scene["row"] = {
                "width": record.size[0],
                "height": record.size[1],
                "sha256": hashlib.sha256((data / "images" / record.name).read_bytes()).hexdigest(),
                **{"upright": True, "listed_at": 1, "precision": "fp32", "prompts": []},
                "dropped": dict.fromkeys(DROP_RULES, 0),
                "masks": MaskTable.of("", record.size, "sam", rles, scores),
            }
        found = replace(scene["row"]["masks"], image=entry.name)
        if vectors:
            shape = len(found), APPEARANCE_LENGTH
            found = replace(found, appearance=rng.integers(-127, 128, shape, np.int8))
        yield entry.row() | scene["row"] | {"masks": found}


def figures(done: Timed, *keys: str) -> dict[str, Any]:
    chosen = {key: done.output[key] for key in keys}
    return {"seconds": done.seconds, "peak MB": round(done.peak_mb), **chosen}


def main(
    data: Path, test_images: int = 5000, train_images: int = 118_000, vectors: bool = True
) -> None:
    """DATA holds images/ and instances.json of COCO."""
    categories = json.loads((data / "instances.json").read_text())["categories"]
    with tempfile.TemporaryDirectory() as folder:
        work, rng = Path(folder), np.random.default_rng(0)
        truth, results = work / "truth.json", work / "results.json"
        repeated = list(islice(cycle(scenes(data, 100)), test_images))
        write_truth(truth, repeated, categories)
        found = (
            {"image_id": n, "category_id": 1, "score": rng.random(), "segmentation": rle}
            for n, scene in enumerate(repeated, 1)
            for rle in scene["rles"]
        )
        with results.open("wb") as file:
            jsonio.write_list(file, found)
        ours = command("evaluate", results, "--truth", truth)
        plain = timed("-m", "benchmarks.plain", "evaluate", results, truth)
        table(
            {"evaluate": figures(ours, "ap", "ar100"), "pycocotools": figures(plain, "ap", "ar100")}
        )

        repeated = list(islice(cycle(scenes(data, 25)), train_images))
        write_truth(truth, repeated, categories)
        (images := work / "images").mkdir()
        for n, scene in enumerate(repeated, 1):
            os.symlink((data / "images" / scene["record"].name).resolve(), images / f"{n}.jpg")
        entries = pool.list_pool(Location.of(images), coco.read(truth))
        run = Run.start(
            Location.of(work / "run"), Recipe.of(LabelSettings(preset="authors")).manifest
        )
        run.save_listing(Listing(str(images), None, entries))
        stream = rows(data, repeated, entries, vectors)
        while some := list(islice(stream, ROWS_PER_SHARD)):
            run.shards.append(some)
        ours = command("merge", run.folder, "--annotations", truth, "--out", work / "out.json")
        plain = timed("-m", "benchmarks.plain", "merge", run.folder, truth, work / "out.json")
        table(
            {
                "merge": figures(ours, "pseudo", "originals"),
                "plain script": figures(plain, "pseudo"),
                "report": figures(command("report", run.folder, "--out", work / "report")),
                "status": figures(command("status", run.folder)),
            }
        )


if __name__ == "__main__":
    typer.run(main)
