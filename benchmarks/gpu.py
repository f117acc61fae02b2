"""The whole default preset on a GPU, beside stock SAM. It needs neither Ray nor weights.

It runs on a CPU too. Its exit code is 1 if the embeddings differ from stock float32 SAM's.
"""

import io
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from threading import Lock
from typing import Any

import numpy as np
import torch
import typer
from segment_anything import SamPredictor, sam_model_registry
from segment_anything.modeling import Sam

from benchmarks import random_models
from benchmarks.common import table
from sos_ray.compute import hardware
from sos_ray.config import LabelSettings
from sos_ray.formats import images

_MOST_ERROR = 0.05


def _sam(name: str) -> Sam:
    torch.manual_seed(0)
    return random_models.with_positions(sam_model_registry[name]())


def _rate(work: Callable[[], Any], count: int, repeats: int) -> float:
    """Images a second. `work` ends with results on the host, so the device has finished."""
    work()
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    return count * repeats / (time.perf_counter() - started)


def stock(name: str, repeats: int, compiled: bool) -> tuple[dict[str, float], np.ndarray]:
    """Its rates, and the first picture's embedding.

    It gets as many prompts, all at once. Nothing else is timed: no prior, choice or encoding.
    """
    device, settings = hardware.choose_device("auto"), LabelSettings()
    predictor, picture = SamPredictor(_sam(name).to(device)), np.array(random_models.pictures(1)[0])
    count = settings.prior.prompts + settings.ranking.later_prompts
    points = torch.rand(count, 1, 2, device=device) * 768

    def label() -> None:
        predictor.set_image(picture)
        predictor.predict_torch(points, torch.ones(count, 1, device=device))[1].cpu()

    rates = {"stock SAM alone, float32": _rate(label, 1, repeats)}
    embedding = predictor.features[0].cpu().numpy()
    if compiled:
        half = hardware.half_precision(device)
        dtype, model = hardware.FLOAT_TYPES[half], predictor.model
        model.image_encoder = torch.compile(model.image_encoder.to(dtype))
        model.mask_decoder = torch.compile(model.mask_decoder)
        with torch.autocast(device.type, dtype, half != "fp32"):
            rates[f"stock SAM alone, {half}, compiled"] = _rate(label, 1, repeats)
    return rates, embedding


def actor(name: str, batch: int, repeats: int, together: Any) -> tuple[float, np.ndarray]:
    """From JPEG bytes to described masks, in threads as an actor has them.

    The search is fixed, so that it has as many prompts as stock SAM.
    """
    device = hardware.choose_device("auto")
    values = {"precision": hardware.half_precision(device), "adaptive_search": False}
    proposer = random_models.proposer(_sam(name), device, **values)
    pictures, files = random_models.pictures(batch), []
    for picture in pictures:
        picture.save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    lock, threads = Lock(), ThreadPoolExecutor(8)

    def task(_: int) -> None:
        prepared = list(
            threads.map(lambda data: proposer.prepare(images.decode(data).image), files)
        )
        with lock:
            begun = proposer.begin(prepared)
        list(threads.map(lambda variants: variants[0].finish(), begun))

    task(0)
    together.wait()
    started = time.perf_counter()
    list(ThreadPoolExecutor(2).map(task, range(repeats)))
    seconds = time.perf_counter() - started
    sam = proposer.segmenter.sam
    return seconds, sam.embed([sam.pixels(proposer.prepare(pictures[0]))])[0].cpu().numpy()


def main(
    sam: str = "vit_h",
    batch: int = 8,
    repeats: int = 10,
    actors: str = "1,4",
    compiled: bool = True,
) -> None:
    """ACTORS are the numbers of processes to try on the one GPU."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as pool:
        rates, reference = pool.submit(stock, sam, repeats, compiled).result()
    rows, best = {name: {"images/s": rate} for name, rate in rates.items()}, max(rates.values())
    for count in map(int, actors.split(",")):
        with spawn.Manager() as manager, ProcessPoolExecutor(count, spawn) as pool:
            arguments = sam, batch, repeats, manager.Barrier(count)
            jobs = [pool.submit(actor, *arguments) for _ in range(count)]
            seconds, embeddings = zip(*(job.result() for job in jobs), strict=True)
        rate = count * batch * repeats / max(seconds)
        error = float(np.linalg.norm(embeddings[0] - reference) / np.linalg.norm(reference))
        rows[f"sos-ray, {count} actor(s)"] = {
            "images/s": rate,
            "over the best stock": rate / best,
            "embedding error": error,
        }
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU")
    table(rows)
    raise typer.Exit(int(not error < _MOST_ERROR))


if __name__ == "__main__":
    typer.run(main)
