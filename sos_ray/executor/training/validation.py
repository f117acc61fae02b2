"""Measuring the model in training, and drawing what it finds. The workers share the images."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch.distributed
from PIL import Image

from sos_ray.errors import ImageError
from sos_ray.evaluation.by_class import class_metrics
from sos_ray.evaluation.openworld import open_world_metrics
from sos_ray.evaluation.truth import Truth
from sos_ray.executor.training.job import Check, Job
from sos_ray.formats import images
from sos_ray.models.trainable import Trainee
from sos_ray.report import drawing
from sos_ray.table import MaskTable
from sos_ray.tiling import grid

_SHOWN_SCORE = 0.5


def gathered(value: Any) -> list[Any]:
    """Every worker's `value`, by rank."""
    values = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


@contextmanager
def _predicting(trainee: Trainee, job: Job) -> Iterator[Callable[[Image.Image], MaskTable]]:
    detector = trainee.predictor([each.name for each in job.classes])
    assert detector, "the settings allow this only where the network can predict"
    detector.tile = job.settings.tile_side
    trainee.model.eval()
    yield detector.table
    trainee.model.train()


def measure(trainee: Trainee, job: Job, check: Check, failures: dict[str, str]) -> dict[str, Any]:
    """The metrics on rank 0, and nothing on the others."""
    rank, workers = torch.distributed.get_rank(), torch.distributed.get_world_size()
    detections = {}
    with _predicting(trainee, job) as predict:
        for entry in check.entries[rank::workers]:
            try:
                detections[entry.id] = predict(images.read(check.folder / entry.name, entry.size))
            except ImageError as error:
                failures[entry.name] = str(error)
    detections = {key: value for part in gathered(detections) for key, value in part.items()}
    if rank:
        return {}
    if isinstance(truth := check.truth, str):
        truth = Truth.for_validation(job.settings.model_copy(update={"val_truth": truth}))
    if job.classes:
        metrics = class_metrics(detections, truth)
    else:
        metrics = open_world_metrics(detections, truth, "ldet")
    return {name: value for name, value in metrics.items() if value is not None}


def pictures(trainee: Trainee, job: Job) -> list[bytes]:
    """JPEGs of `job.shown`, with the detections that `merge` would take. Of tiles, one."""
    drawn = []
    with _predicting(trainee, job) as predict:
        for entry in job.shown:
            with suppress(ImageError):  # which is among the failures already
                image = images.read(job.images / entry.name, entry.size)
                if windows := grid.windows(image.size, job.settings.tile_side):
                    image = image.crop(windows[len(windows) // 2])
                else:
                    image = images.fit(image, drawing.PICTURE_SIDE)
                found = predict(image)
                found = found.take((found.scores >= _SHOWN_SCORE).nonzero()[0])
                drawn.append(drawing.jpeg(drawing.overlay(image, found.rles, found.class_names)))
    return drawn
