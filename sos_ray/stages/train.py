"""`train`: a class-agnostic Mask R-CNN, or a pixel network, from annotations."""

import logging
import uuid
from typing import Any

from sos_ray import executor
from sos_ray.config import TrainSettings
from sos_ray.errors import ImageError, InputError
from sos_ray.evaluation.truth import Truth
from sos_ray.executor.training.job import Job
from sos_ray.formats import jsonio, pool, weights
from sos_ray.models import trainable
from sos_ray.models.examples import Examples, read_example, too_narrow
from sos_ray.outputs import output_folder
from sos_ray.stages import Summary
from sos_ray.stages.freshness import TrainingImages
from sos_ray.stages.inputs import read_annotations
from sos_ray.storage import Location, Place
from sos_ray.store import model as model_folder

log = logging.getLogger(__name__)


def train(annotations: Place, images: Place, out: Place, **values: Any) -> Summary:
    """Train, or resume, into the model folder `out`. `values` are the `train` settings."""
    settings = TrainSettings.of(values)
    folder, target = pool.image_folder(images), output_folder(out)
    examples, entries, summary = read_examples(annotations, folder, settings)
    val_entries = []
    if settings.val_images and settings.val_truth:
        places = {
            key: str(Location.of(getattr(settings, key))) for key in ("val_images", "val_truth")
        }
        settings = settings.model_copy(update=places)
        truth = Truth.for_validation(settings).dataset
        val_entries = pool.list_pool(pool.image_folder(places["val_images"]), truth)

    config = trainable.of(settings).config_for(settings)
    backbone = config["backbone"] and weights.identity(config["backbone"])
    fingerprint = jsonio.fingerprint(examples.digest(), settings.identity(), repr(config), backbone)
    file = target / model_folder.WEIGHTS
    before = model_folder.describe(file) if file.is_file() else None
    pictures = TrainingImages(folder, entries)
    alike = before and before.fingerprint == fingerprint and settings.retrain == "changed"
    if before and alike and pictures.are_those_of(before, file):
        log.info("%s was trained on this data with these settings: nothing to do", target)
        return {"model": str(target), "trained": False} | before.summary

    model_folder.claim(target)
    scratch = target / f".attempt-{uuid.uuid4().hex}"
    job = Job(
        settings, config, fingerprint, pictures.identity, folder, target, scratch, summary,
        val_entries, threads=1,
    )  # fmt: skip
    executor.train(job, examples)
    job.checkpoint.delete()
    return {"model": str(target), "trained": True} | model_folder.describe(file).summary


def read_examples(
    annotations: Place, folder: Location, settings: TrainSettings
) -> tuple[Examples, list[pool.Entry], Summary]:
    """The images that have an object. One without any would teach that all of it is background."""
    dataset = read_annotations(annotations, settings.known)
    has_crowds = dataset.crowds(settings.crowd_as_objects, "train")
    objects = [each for each in dataset.annotations if not (each.crowd and has_crowds)]
    if not any(each.has_mask for each in objects):
        raise InputError(f"{dataset.source} has no object with a mask to train on")
    with_objects = {each.image_id for each in objects}
    entries = [entry for entry in pool.list_pool(folder, dataset) if entry.id in with_objects]
    failures = {entry.name: entry.problem for entry in entries if entry.problem}
    failures |= {e.name: cause for e in entries if e.size and (cause := too_narrow(e.size))}
    usable = sorted(
        (entry for entry in entries if entry.name not in failures), key=lambda e: e.name
    )
    for entry in usable:
        try:
            read_example(folder / entry.name, entry.size)
            break
        except ImageError as error:
            failures[entry.name] = str(error)
    else:
        name, cause = next(iter(failures.items()))
        raise InputError(f"none of the images of {dataset.source} can be used: {name}: {cause}")
    return (
        Examples.pack(dataset, usable, has_crowds),
        usable,
        {
            "iterations": settings.iterations,
            "images": len(usable),
            "images_without_objects": len(dataset.images) - len(with_objects),
            "objects": len(objects),
            "pseudo": sum(each.pseudo for each in objects),
            "boxes_only": sum(not each.has_mask for each in objects),
            "failures": failures,
        },
    )
