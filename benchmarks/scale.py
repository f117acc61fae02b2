"""The pipeline around the model, on large pools. A cheap stand-in takes the model's place."""

import json
import os
import tempfile
from itertools import cycle
from pathlib import Path

import typer
from PIL import Image

from benchmarks.common import table, timed

# The batches and tasks that a GPU gets.
_OPTIONS = json.dumps({"masks": 5, "batch_size": 8, "images_per_task": 32})


def main(folder: Path, full_size: int = 3000, counts: str = "10000,100000") -> None:
    """FOLDER's photographs are repeated as they are, and as thumbnails for the large pools."""
    photographs, rows = sorted(file.resolve() for file in folder.iterdir()), {}
    with tempfile.TemporaryDirectory() as work:
        thumbnails = [Path(work, file.name) for file in photographs]
        for file, small in zip(photographs, thumbnails, strict=True):
            Image.open(file).resize((64, 48)).save(small)
        pools = [(photographs, full_size), *((thumbnails, int(n)) for n in counts.split(","))]
        for sources, count in pools:
            name = f"{count:,} {'photographs' if sources is photographs else 'thumbnails'}"
            (pool := Path(work, name)).mkdir()
            for n, source in zip(range(count), cycle(sources)):
                os.symlink(source, pool / f"{n}.jpg")
            words = "-m", "benchmarks.standin", pool, f"{pool} run", _OPTIONS
            first, again = timed(*words), timed(*words)
            assert first.output["labeled"] == count and not again.output["processed"]
            rows[name] = {
                "seconds": first.seconds,
                "images/s": first.output["images_per_second"],
                "driver's peak MB": round(first.peak_mb),
                "rerun, seconds": again.seconds,
            }
    table(rows)


if __name__ == "__main__":
    typer.run(main)
