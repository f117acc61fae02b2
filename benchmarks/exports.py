"""What the clean-up of masks does to their score, and to the polygons that an editor gets."""

import json
from pathlib import Path

import numpy as np
import typer

import sos_ray
from benchmarks.common import table
from sos_ray import masks


def main(data: Path, work: Path, preset: str = "fast") -> None:
    """DATA holds images/ and instances.json, which only scores the result."""
    run, merged, exported = work / "run", work / "merged.json", work / "polygons.json"
    sos_ray.label(data / "images", run, preset=preset)
    rows = {}
    for name, clean, tolerance in (("as stored", False, 0), ("the default", None, None)):
        sos_ray.merge(run, merged, clean=clean)
        sos_ray.export(merged, exported, tolerance=tolerance)
        rles, shapes = (
            [each["segmentation"] for each in json.loads(file.read_text())["annotations"]]
            for file in (merged, exported)
        )
        pairs = zip(rles, shapes, strict=True)
        overlaps = [masks.iou([rle], [masks.to_rle(shape, *rle["size"])]) for rle, shape in pairs]
        rows[name] = {
            "F1": sos_ray.score(merged, data / "instances.json")["f1"],
            "polygons a mask": float(np.mean([len(shape) for shape in shapes])),
            "median vertices": float(np.median([sum(map(len, shape)) / 2 for shape in shapes])),
            "IoU with the mask": float(np.mean(overlaps)),
        }
    table(rows)


if __name__ == "__main__":
    typer.run(main)
