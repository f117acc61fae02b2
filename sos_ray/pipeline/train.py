"""`train`: a class-agnostic Mask R-CNN, or a pixel network, from a COCO file."""

import logging
import uuid
from typing import Any

from sos_ray.config import TrainSettings
from sos_ray.errors import ImageError, InputError
from sos_ray.formats import jsonio, pool, weights
from sos_ray.formats import model as model_folder
from sos_ray.formats.examples import Examples
from sos_ray.formats.images import read as read_image
from sos_ray.formats.storage import Location, Place, output_folder
from sos_ray.pipeline import Summary, session
from sos_ray.pipeline.inputs import read_annotations
from sos_ray.pipeline.training import networks
from sos_ray.pipeline.training.job import Job

log = logging.getLogger(__name__)


def train(annotations: Place, images: Place, out: Place, **values: Any) -> Summary:
    """Train, or resume, into the model folder `out`. `values` are the `train` settings."""
    settings = TrainSettings.of(values)
    folder, target = pool.image_folder(images), output_folder(out)
    examples, summary = read_examples(annotations, folder, settings)
    val_entries = []
    if settings.val_images and settings.val_truth:
        from sos_ray.pipeline.training.validation import validation_truth

        places = {
            key: str(Location.of(getattr(settings, key))) for key in ("val_images", "val_truth")
        }
        settings = settings.model_copy(update=places)
        truth = validation_truth(settings).dataset
        val_entries = pool.list_pool(pool.image_folder(places["val_images"]), truth)

    config = networks.of(settings).config_for(settings)
    backbone = config["backbone"] and weights.identity(config["backbone"])
    fingerprint = jsonio.fingerprint(examples.digest(), settings.recipe(), repr(config), backbone)
    file = target / model_folder.WEIGHTS
    before = model_folder.describe(file) if file.is_file() else None
    if before and before.fingerprint == fingerprint and settings.retrain == "changed":
        log.info("%s was trained on these labels with these settings: nothing to do", target)
        return {"model": str(target), "trained": False} | before.summary

    scratch = target / f".attempt-{uuid.uuid4().hex}"
    job = Job(settings, config, fingerprint, folder, target, scratch, summary, val_entries, 1)
    with session.connected():
        from sos_ray.pipeline.training.launch import launch

        launch(job, examples)
    job.checkpoint.delete()
    return {"model": str(target), "trained": True} | model_folder.describe(file).summary


def read_examples(
    annotations: Place, folder: Location, settings: TrainSettings
) -> tuple[Examples, Summary]:
    """The images that have an object. One without any would teach that all of it is background."""
    dataset = read_annotations(annotations, settings.known)
    has_crowds = dataset.crowds(settings.crowd_as_objects, "train")
    objects = [each for each in dataset.annotations if not (each.crowd and has_crowds)]
    if not any(each.has_mask for each in objects):
        raise InputError(f"{dataset.source} has no object with a mask to train on")
    with_objects = {each.image_id for each in objects}
    entries = [entry for entry in pool.list_pool(folder, dataset) if entry.id in with_objects]
    failures = {entry.name: entry.problem for entry in entries if entry.problem}
    usable = sorted((entry for entry in entries if not entry.problem), key=lambda e: e.name)
    for entry in usable:
        try:
            read_image(folder / entry.name, entry.size)
            break
        except ImageError as error:
            failures[entry.name] = str(error)
    else:
        name, cause = next(iter(failures.items()))
        raise InputError(f"none of the images of {dataset.source} can be used: {name}: {cause}")
    return Examples.pack(dataset, usable, has_crowds), {
        "iterations": settings.iterations,
        "images": len(usable),
        "images_without_objects": len(dataset.images) - len(with_objects),
        "objects": len(objects),
        "pseudo": sum(each.pseudo for each in objects),
        "boxes_only": sum(not each.has_mask for each in objects),
        "failures": failures,
    }
