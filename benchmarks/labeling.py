"""Seconds an image through `sos-ray label`, in steady state, beside its peers in the same run."""

import shutil
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil
import torch
import typer

from benchmarks import peers
from benchmarks.common import command, table
from sos_ray.compute import hardware
from sos_ray.formats.images import from_source

OURS = {
    "authors, fp32": ["--preset", "authors", "--precision", "fp32"],
    "authors": ["--preset", "authors"],
    "ranked (the default)": [],
    "fast": ["--preset", "fast"],
}
_VIT_H_OPERATIONS = 5.37e12  # the encoder's matrix products, without the windows' padding


def peak_rate() -> float:
    """Operations a second of this machine's best float32 matrix product."""
    x, weight, best = torch.randn(4096, 1280), torch.randn(5120, 1280), float("inf")
    for product in (torch.nn.functional.linear, hardware.linear) * 5:
        started = time.perf_counter()
        product(x, weight, None)
        best = min(best, time.perf_counter() - started)
    return 2 * 4096 * 1280 * 5120 / best


def peer(segment: peers.Segment, files: list[Path]) -> dict[str, float]:
    baseline, seconds = peers.Baseline(segment), []
    for file in files:
        started = time.perf_counter()
        baseline(from_source(file))
        seconds.append(time.perf_counter() - started)
    return {"seconds": min(statistics.mean(seconds), statistics.mean(seconds[1:] or seconds))}


def main(folder: Path, images: int = 6, peer_images: int = 2) -> None:
    """Takes the last images of FOLDER. Stock SAM's time does not depend on the image."""
    files = sorted(folder.iterdir())[-images:]
    stock = partial(peers.stock_masks, peers.stock_predictor("vit-h"))
    rows = {"baseline": peer(stock, files[:peer_images])}
    del stock
    rows["transformers"] = peer(
        peers.transformers_masks("facebook/sam-vit-huge"), files[:peer_images]
    )
    with tempfile.TemporaryDirectory() as work:
        (pool := Path(work, "pool")).mkdir()
        for file in files:
            shutil.copy(file, pool)
        for number, (name, flags) in enumerate(OURS.items()):
            done = command("label", pool, "--out", Path(work, str(number)), *flags)
            rows[name] = {
                "seconds": 1 / done.output["images_per_second"],
                "start-up": done.seconds - images / done.output["images_per_second"],
                "peak MB": round(done.largest_mb),
            }
    for row in rows.values():
        row["speed-up"] = rows["baseline"]["seconds"] / row["seconds"]
    table(rows)
    limit = _VIT_H_OPERATIONS / peak_rate()
    print(f"{psutil.cpu_count()} cores. The encoder's float32 limit is {limit:.1f} s an image.")


if __name__ == "__main__":
    typer.run(main)
