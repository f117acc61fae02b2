"""What a GPU would wait for: torch calls, host syncs and the host's own work, for each image.

The models run on the CPU, in the code that CUDA gets. See `simulated_gpu`.
"""

import time
from pathlib import Path

import numpy as np
import typer

from benchmarks.common import table
from benchmarks.simulated_gpu import CUDA, SimulatedGpu, simulated_gpu
from sos_ray.compute.enlarge import resizing
from sos_ray.config import LabelSettings
from sos_ray.formats.images import decode
from sos_ray.proposals.proposer import Proposer


def counts(proposer: Proposer, gpu: SimulatedGpu, files: list[bytes]) -> dict[str, float]:
    """For each image of one batch."""
    batch = [proposer.prepare(decode(data).image) for data in files]
    for record in gpu.calls, gpu.syncs, gpu.results:
        record.clear()
    resizing.cache_clear()  # in most pools, sizes vary
    begun = proposer.begin(batch)
    calls = gpu.calls.total()
    tables = [each.finish().table for (each,) in begun]
    assert gpu.calls.total() == calls, "finishing must leave torch alone"
    totals = {"masks": sum(map(len, tables)), "host syncs": gpu.syncs.total(), "torch calls": calls}
    return {name: total / len(files) for name, total in totals.items()}


def milliseconds(proposer: Proposer, gpu: SimulatedGpu, files: list[bytes]) -> dict[str, float]:
    """The host's work for each image, with torch's answers replayed from the last `counts`."""
    times = [time.perf_counter()]
    batch = [proposer.prepare(decode(data).image) for data in files]
    resizing.cache_clear()
    gpu.replay = iter(gpu.results)
    times.append(time.perf_counter())
    begun = proposer.begin(batch)
    times.append(time.perf_counter())
    assert not list(gpu.replay), "the calls must be those that were recorded"
    for (each,) in begun:
        each.finish()
    times.append(time.perf_counter())
    names = "decoding and resizing, ms", "holding the model, ms", "finishing, ms"
    return dict(zip(names, np.diff(times) * 1000 / len(files), strict=True))


def main(folder: Path, preset: str = "ranked", batch: int = 8) -> None:
    """Takes the last images of FOLDER."""
    files = [file.read_bytes() for file in sorted(folder.iterdir())[-batch:]]
    with simulated_gpu() as gpu:
        proposer = Proposer.load([LabelSettings(preset=preset)], CUDA)
        counts(proposer, gpu, files)  # which fills what is computed once
        table({preset: counts(proposer, gpu, files) | milliseconds(proposer, gpu, files)})


if __name__ == "__main__":
    typer.run(main)
