"""What the benchmarks share."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil


def half(data: Path, which: str, out: Path, most: int | None = None) -> Path:
    """One side of the fixed split: by rising id, `dev` has the first image, `test` the second..."""
    content = json.loads((data / "instances.json").read_text())
    images = sorted(content["images"], key=lambda image: image["id"])
    chosen = {"dev": images[::2], "test": images[1::2], "all": images}[which][:most]
    return subset(content, chosen, out / f"{which}{most or ''}.json")


def first_images(annotations: Path, most: int, out: Path) -> Path:
    content = json.loads(annotations.read_text())
    return subset(content, content["images"][:most], out / f"{annotations.stem}-{most}.json")


def subset(content: dict[str, Any], images: list[dict[str, Any]], file: Path) -> Path:
    ids = {image["id"] for image in images}
    annotations = [each for each in content["annotations"] if each["image_id"] in ids]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content | {"images": images, "annotations": annotations}))
    return file


@dataclass(frozen=True)
class Timed:
    seconds: float
    peak_mb: float  # of the command's own process
    largest_mb: float  # of the largest process under it
    output: Any


def timed(*command: object) -> Timed:
    """Run `python COMMAND` to its end. It prints one JSON value."""
    started, peak, largest = time.perf_counter(), 0, 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen([sys.executable, *map(str, command)], stdout=output)
        while True:
            try:
                code = process.wait(0.05 if time.perf_counter() - started < 3 else 0.5)
                break
            except psutil.TimeoutExpired:
                try:
                    peak = max(peak, process.memory_info().rss)
                    others = [child.memory_info().rss for child in process.children(True)]
                    largest = max([largest, *others])
                except psutil.NoSuchProcess:
                    continue
        seconds = time.perf_counter() - started
        if code:
            raise subprocess.CalledProcessError(code, str(command))
        output.seek(0)
        return Timed(seconds, peak / 1e6, largest / 1e6, json.load(output))


def command(*arguments: object) -> Timed:
    """Time a whole `sos-ray` command."""
    return timed("-m", "sos_ray", *arguments, "--json")


def table(rows: dict[str, dict[str, Any]]) -> None:
    """Print Markdown."""
    heads = list(dict.fromkeys(key for row in rows.values() for key in row))
    print(f"| | {' | '.join(heads)} |\n|{' --- |' * (len(heads) + 1)}")
    for name, row in rows.items():
        cells = (row.get(key, "") for key in heads)
        texts = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
        print(f"| {name} | {' | '.join(texts)} |", flush=True)
