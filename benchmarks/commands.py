"""Each command and Python call on one photograph, as it is and at 24 megapixels."""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import typer
from PIL import Image

import sos_ray
from benchmarks.common import command, table


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def main(photograph: Path, model: Path) -> None:
    """MODEL is a trained detector. Commands include their start-up, and Python calls do not."""
    rows: dict[str, dict[str, float]] = defaultdict(dict)
    with tempfile.TemporaryDirectory() as folder:
        pools = {"as it is": Path(folder, "small"), "24 megapixels": Path(folder, "large")}
        for pool, size in zip(pools.values(), (None, (6000, 4000)), strict=True):
            pool.mkdir()
            image = Image.open(photograph)
            image.resize(size or image.size).save(pool / "a.jpg", quality=90)
        for name, pool in pools.items():
            run, merged = f"{pool}-run", f"{pool}.json"
            for stage, words in {
                "label": (pool, "--out", run),
                "status": (run,),
                "merge": (run, "--out", merged),
                "report": (run, "--out", f"{pool}-report"),
                "export": (merged, "--out", f"{pool}-polygons.json"),
                "predict": (model, pool, "--out", f"{pool}-results.json"),
            }.items():
                done = command(stage, *words)
                rows[stage][name] = done.seconds
                rows[stage][f"{name}, MB"] = round(max(done.peak_mb, done.largest_mb))
        calls = {"Labeler": sos_ray.Labeler.load(), "Detector": sos_ray.Detector.load(model)}
        for title, call in calls.items():
            call(photograph)
            for name, pool in pools.items():
                rows[title][name] = seconds(partial(call, pool / "a.jpg"))
    ask = partial(subprocess.check_output, [sys.executable, "-m", "sos_ray", "--help"])
    table(rows | {"--help": {"as it is": seconds(ask)}})


if __name__ == "__main__":
    typer.run(main)
