"""Tiles: what they find in photographs that are joined into one image, and what they cost."""

import json
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import typer
from PIL import Image

import sos_ray
from benchmarks.common import command, subset, table
from sos_ray import masks
from sos_ray.executor import session
from sos_ray.tiling.grid import Window

app = typer.Typer()

_CELL = 1024


def mosaic(images: Path, content: dict[str, Any], across: int, folder: Path) -> Path:
    """Each photograph is enlarged to fit a cell. Writes the image, and returns its annotations."""
    size, objects = (across * _CELL,) * 2, []
    canvas = Image.new("RGB", size, "grey")
    for number, record in enumerate(islice(cycle(content["images"]), across**2)):
        photo = Image.open(images / record["file_name"]).convert("RGB")
        width, height = (round(side * _CELL / max(photo.size)) for side in photo.size)
        top, left = (_CELL * each for each in divmod(number, across))
        window = Window(left, top, left + width, top + height)
        canvas.paste(photo.resize(window.size, Image.Resampling.BICUBIC), window)
        for each in content["annotations"]:
            if each["image_id"] == record["id"]:
                inside = masks.decode(masks.to_rle(each["segmentation"], *photo.size[::-1]))
                inside = Image.fromarray(inside * 255).resize(
                    window.size, Image.Resampling.BILINEAR
                )
                rle = window.put_back(masks.encode(np.array(inside) > 127), size)
                shape = {"segmentation": rle, "bbox": masks.boxes([rle])[0].tolist()}
                objects.append(each | shape | {"id": len(objects) + 1, "image_id": 1})
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "mosaic.jpg").exists():
        canvas.save(folder / "mosaic.jpg", quality=95)
    record = {"id": 1, "file_name": "mosaic.jpg", "width": size[0], "height": size[1]}
    return subset(content | {"annotations": objects}, [record], folder / "truth.json")


def _scored(images: Path, truth: Path, run: Path, **values: Any) -> dict[str, Any]:
    sos_ray.label(images, run, truth, **values)
    sos_ray.merge(run, merged := run.with_suffix(".json"))
    figures = sos_ray.score(merged, truth)
    return {key: figures[key] for key in ("pseudo", "precision", "recall", "f1")}


@app.command()
def joined(images: Path, annotations: Path, work: Path, preset: str = "fast") -> None:
    """The first 16 photographs of ANNOTATIONS: apart, and in one image of 4,096 px."""
    content = json.loads(annotations.read_text())
    apart = subset(content, content["images"][:16], work / "sixteen.json")
    truth = mosaic(images, content, 4, work / "mosaic")
    with session.kept_open():
        rows = {"apart": _scored(images, apart, work / "apart", preset=preset)}
        for tile in ("off", "auto"):
            values = {"preset": preset, "tile": tile}
            rows[f"joined, tile={tile}"] = _scored(truth.parent, truth, work / tile, **values)
    table(rows)


@app.command()
def cost(images: Path, annotations: Path, work: Path, across: list[int]) -> None:
    """Whole commands with `fast`, on one image of ACROSS x ACROSS photographs."""
    for count in across:
        folder = mosaic(
            images, json.loads(annotations.read_text()), count, work / str(count)
        ).parent
        run = work / f"run-{count}"
        label = command("label", folder, "--out", run, "--preset", "fast", "--tile", _CELL)
        merge = command("merge", run, "--out", run.with_suffix(".json"))
        megapixels = (count * _CELL) ** 2 / 1e6
        row = {"masks": label.output["new_masks"], "seconds": label.seconds}
        row |= {"seconds a megapixel": label.seconds / megapixels, "actor, MB": label.largest_mb}
        row |= {"merge, seconds": merge.seconds, "merge, MB": merge.peak_mb}
        table({f"{megapixels:.0f} megapixels": row})


if __name__ == "__main__":
    app()
