"""Open-world metrics of the model in training. The workers share the images."""

from typing import Any

import torch.distributed

from sos_ray.config import EvaluateSettings, TrainSettings
from sos_ray.errors import ImageError
from sos_ray.evaluation.openworld import open_world_metrics
from sos_ray.evaluation.truth import Truth
from sos_ray.formats import coco, images
from sos_ray.formats.storage import Location
from sos_ray.pipeline.training.job import Job


def gathered(value: Any) -> list[Any]:
    """Every worker's `value`, by rank."""
    values = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


def validation_truth(settings: TrainSettings) -> Truth:
    rules = EvaluateSettings(known=settings.val_known, crowd_as_objects=settings.crowd_as_objects)
    return Truth.of(coco.read(str(settings.val_truth)), rules)


def validate(model: Any, job: Job, failures: dict[str, str]) -> dict[str, float]:
    """The metrics on rank 0, and nothing on the others."""
    from sos_ray.detector.inference import Detector

    rank, workers = torch.distributed.get_rank(), torch.distributed.get_world_size()
    folder = Location.of(str(job.settings.val_images))
    detector, detections = Detector(model.eval(), job.config["test_pipeline"]), {}
    for entry in job.val_entries[rank::workers]:
        try:
            (found,) = detector.detect(
                [detector.prepare(images.read(folder / entry.name, entry.size))]
            )
        except ImageError as error:
            failures[entry.name] = str(error)
            continue
        detections[entry.id] = [each.rle for each in found], [each.score for each in found]
    model.train()
    detections = {key: value for part in gathered(detections) for key, value in part.items()}
    if rank:
        return {}
    metrics = open_world_metrics(detections, validation_truth(job.settings), "ldet")
    return {name: value for name, value in metrics.items() if value is not None}
