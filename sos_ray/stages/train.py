"""`train`: a Mask R-CNN, or a pixel network, from annotations."""

import logging
import uuid
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from sos_ray import executor
from sos_ray.config import TrainSettings
from sos_ray.config.train import DETECTORS
from sos_ray.errors import InputError
from sos_ray.evaluation.truth import Truth
from sos_ray.executor import session
from sos_ray.executor.training.job import Check, Job
from sos_ray.formats import jsonio, pool, weights
from sos_ray.formats.classes import name_key
from sos_ray.models import trainable
from sos_ray.outputs import output_folder
from sos_ray.stages import Summary, training_plan
from sos_ray.stages.freshness import TrainingImages
from sos_ray.stages.training_data import TrainingData
from sos_ray.storage import Location, Place
from sos_ray.store import model as model_folder
from sos_ray.store.model import DIGEST, Description, History, name_digests

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Start:
    """The model or the MMDetection checkpoint to start from."""

    file: Location
    model: Description | None

    @staticmethod
    def of(place: Place) -> "_Start":
        file = model_folder.weights_file(place)
        is_ours = model_folder.is_ours(file)
        return _Start(file, model_folder.describe(file, *DETECTORS) if is_ours else None)

    @property
    def preset(self) -> str:
        return self.model.settings["preset"] if self.model else "mask-rcnn"

    def digest(self) -> str:
        return self.model.summary["worker_digests"][0] if self.model else self.file.sha256()

    def seen(self, data: TrainingData) -> np.ndarray:
        """The digests of the images that it has learned from, or may have."""
        if self.model and self.model.history:
            return np.frombuffer(self.model.history.seen, DIGEST)
        return name_digests(entry.name for entry in data.entries if self.model)

    def share_to_relearn(self, data: TrainingData) -> float:
        new = ~np.isin(name_digests(entry.name for entry in data.entries), self.seen(data))
        old_classes = set(map(name_key, self.model.class_names if self.model else ()))
        has_new_classes = any(name_key(each.name) not in old_classes for each in data.classes)
        return training_plan.share_to_relearn(new.mean(), has_new_classes)


def train(annotations: Place, images: Place, out: Place, **values: Any) -> Summary:
    """Train, or resume, into the model folder `out`. `values` are the `train` settings."""
    with session.kept_open():
        return _train(annotations, pool.image_folder(images), out, TrainSettings.of(values))


def _train(annotations: Place, folder: Location, out: Place, asked: TrainSettings) -> Summary:
    target = output_folder(out)
    data, file = TrainingData.read(annotations, folder, asked), target / model_folder.WEIGHTS
    before = model_folder.describe(file) if file.is_file() else None
    start = _Start.of(asked.init) if asked.init else None
    has_gpus = cache(partial(executor.has_gpus, asked.device))
    earlier = start.preset if start else before.settings["preset"] if before else None
    asked = asked.changed(preset=training_plan.preset(asked, earlier, len(data.entries), has_gpus))
    if start and start.preset != asked.preset:
        raise InputError(
            f"train.init: {start.file} needs preset {start.preset}, not {asked.preset}"
        )
    is_unsaid = asked.classes is None and asked.is_detector
    if asked.classes or (is_unsaid and data.has_named_pseudo_annotations()):
        data = data.with_classes()
    validation, examples = _validation(asked), data.examples()

    # Starting from the model that is to be replaced is no reason to train it again.
    other = [start.digest()] if start and start.file != file else []
    recipe = _recipe(asked, data)
    fingerprint = jsonio.fingerprint(examples.digest(), *recipe, *other)
    pictures = TrainingImages(folder, data.entries)
    alike = before and before.fingerprint == fingerprint and asked.retrain == "changed"
    if before and alike and pictures.are_those_of(before, file):
        log.info("%s was trained on this data with these settings: nothing to do", target)
        return _summary(target, before, trained=False)
    model_folder.claim(target)
    if before and not start and _goes_on(before, asked, jsonio.fingerprint(recipe), data):
        start = _Start(file, before)

    seen = start.seen(data) if start else name_digests([])
    held = data.held_out(asked, seen)
    learning = data.without(held).tiled(asked.tile if asked.is_detector else "off")
    share = start.share_to_relearn(learning) if start else None
    settings = training_plan.completed(asked, learning, share, has_gpus)
    _announce(settings, learning, held, start)
    plan = settings.identity(), start and start.digest(), [entry.name for entry in held]
    is_as_asked = plan == (asked.identity(), None, [])
    job = Job(
        settings=settings,
        config=trainable.of(settings).config_for(settings, learning.facts),
        fingerprint=fingerprint,
        plan=fingerprint if is_as_asked else jsonio.fingerprint(fingerprint, plan),
        trained_on=pictures.identity,
        history=_history(jsonio.fingerprint(recipe), seen, data, held),
        classes=data.classes,
        start=start.file if start else None,
        images=folder,
        out=target,
        scratch=target / f".attempt-{uuid.uuid4().hex}",
        summary=_choices(settings, start) | learning.summary(),
        validation=validation,
        held_out=Check(folder, held, data.truth_of(held)) if held else None,
        shown=(held or learning.entries)[: len(model_folder.PICTURES)],
    )
    executor.train(job, learning.examples() if held or learning.tile else examples)
    job.checkpoint.delete()
    _explain(job, data)
    return _summary(target, model_folder.describe(file), trained=True)


def _validation(settings: TrainSettings) -> Check | None:
    if not (settings.val_images and settings.val_truth):
        return None
    folder, truth = pool.image_folder(settings.val_images), Truth.for_validation(settings)
    return Check(
        folder, pool.list_pool(folder, truth.dataset), str(Location.of(settings.val_truth))
    )


def _recipe(asked: TrainSettings, data: TrainingData) -> list[Any]:
    """All but the examples that decides a model. What is chosen by the hardware is not in it."""
    if asked.preset == "dinov2":
        given = asked.iterations, "batch_size" in asked.model_fields_set
        return [asked.identity(), given, weights.identity(str(asked.backbone)), *data.classes]
    facts = trainable.Facts(classes=len(data.classes))
    config = trainable.of(asked).config_for(asked, facts)
    backbone = config["backbone"] and weights.identity(config["backbone"])
    return [asked.identity(), repr(config), backbone, *data.classes]


def _goes_on(before: Description, asked: TrainSettings, recipe: str, data: TrainingData) -> bool:
    """Whether the pool has grown under the same settings, so that `warm_start` applies."""
    history = before.history
    if not (asked.warm_start and asked.is_detector and history and history.recipe == recipe):
        return False
    known = np.frombuffer(history.seen + history.held_out, DIGEST)
    return not np.isin(name_digests(entry.name for entry in data.entries), known).all()


def _history(recipe: str, seen: np.ndarray, data: TrainingData, held: list[pool.Entry]) -> History:
    kept_back = name_digests(entry.name for entry in held)
    # Also the images without an object, so that new labels for them are not taken for growth.
    names = {*data.dataset.names.values(), *(entry.name for entry in data.entries)}
    seen = np.setdiff1d(np.union1d(seen, name_digests(names)), kept_back)
    return History(recipe, seen.tobytes(), kept_back.tobytes())


def _choices(settings: TrainSettings, start: _Start | None) -> Summary:
    chosen = settings.model_dump(mode="json", include={"preset", "batch_size", "short_side"})
    chosen |= {"tile": settings.tile} if settings.tile_side else {}
    return chosen | {"iterations": settings.steps, "started_from": start and str(start.file)}


def _announce(
    settings: TrainSettings, data: TrainingData, held: list[pool.Entry], start: _Start | None
) -> None:
    parts = [f"Preset {settings.preset}: {settings.steps} steps of {settings.batch_size} image(s)"]
    parts += [f"at a short side of {settings.short_side}"] * bool(settings.short_side)
    parts += [f"on {len(data.views)} tiles of {data.tile} px"] * bool(data.tile)
    parts += [f"with {len(data.classes)} classes" if data.classes else "with the classes pooled"]
    parts += [f"starting from {start.file}"] if start else []
    parts += [f"holding out {len(held)} annotated images"] * bool(held)
    log.info("%s. The time that it takes follows after the first steps", ", ".join(parts))


def _explain(job: Job, data: TrainingData) -> None:
    """What the figures and the pictures do not show."""
    if not job.settings.is_detector:
        return
    if not job.held_out and not job.validation:
        log.info(
            "No images were held out, so the model's accuracy is unknown, and the pictures are of "
            "images that it has learned. To measure it: --set hold_out=N, or `evaluate`"
        )
    elif job.held_out and not data.classes and job.summary["pseudo"]:
        log.info("On the held-out images, each find that nobody annotated lowers the AP")


def _summary(target: Location, model: Description, trained: bool) -> Summary:
    has_pictures = (target / model_folder.PICTURES[0]).is_file()
    pictures = {"pictures": str(target / "pictures")} if has_pictures else {}
    return {"model": str(target), "trained": trained} | model.summary | pictures
