"""Open-world metrics of the model in training. The workers share the images."""

from typing import Any

import torch.distributed

from sos_ray.errors import ImageError
from sos_ray.evaluation.openworld import open_world_metrics
from sos_ray.evaluation.truth import Truth
from sos_ray.executor.training.job import Job
from sos_ray.formats import images
from sos_ray.models.trainable import Trainee
from sos_ray.storage import Location


def gathered(value: Any) -> list[Any]:
    """Every worker's `value`, by rank."""
    values = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


def validate(trainee: Trainee, job: Job, failures: dict[str, str]) -> dict[str, float]:
    """The metrics on rank 0, and nothing on the others."""
    rank, workers = torch.distributed.get_rank(), torch.distributed.get_world_size()
    folder = Location.of(str(job.settings.val_images))
    predict, detections = trainee.predictor(), {}
    assert predict, "the settings allow validation only where the network can predict"
    trainee.model.eval()
    for entry in job.val_entries[rank::workers]:
        try:
            detections[entry.id] = predict(images.read(folder / entry.name, entry.size))
        except ImageError as error:
            failures[entry.name] = str(error)
    trainee.model.train()
    detections = {key: value for part in gathered(detections) for key, value in part.items()}
    if rank:
        return {}
    metrics = open_world_metrics(detections, Truth.for_validation(job.settings), "ldet")
    return {name: value for name, value in metrics.items() if value is not None}
