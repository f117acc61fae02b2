"""What `train` chooses where the settings are silent: the recipe, the size and the schedule."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sos_ray.config import TrainSettings
from sos_ray.config.train import DETECTORS, PAPER_ITERATIONS
from sos_ray.stages.training_data import TrainingData

# Whoever sets one of these without a preset has the paper's network in mind.
_OF_THE_PAPER = frozenset({"backbone", "lr", "lr_drops", "warmup", "images_per_pass"})
_ENOUGH_FOR_THE_PAPER = 50_000  # images

_OBJECT_SIDE = 48  # in pixels, which the median object is brought to
_MOST_ENLARGED = 2
_LEAST_SIDE = 384
_LARGE_POOL_EPOCHS = 12
_FEWEST_VIEWS = 600
_VIEWS_OF_UNNAMED = 3000
_LEAST_SHARE = 0.15  # of the schedule, for a model that starts from another
_SHARE_FOR_NEW_CLASSES = 0.5


class _Budget(NamedTuple):
    """A view is one image in one step."""

    side: int
    batch_size: int
    epochs: int
    views: int


_ON_CPUS = _Budget(side=768, batch_size=1, epochs=30, views=3000)
_WITH_BF16 = _Budget(side=768, batch_size=1, epochs=60, views=4500)  # a step takes half as long
_ON_GPUS = _Budget(side=1024, batch_size=4, epochs=60, views=30_000)


def preset(
    settings: TrainSettings, earlier: str | None, images: int, has_gpus: Callable[[], bool]
) -> str:
    """`earlier` is that of the model to start from, or to replace."""
    if settings.preset != "auto":
        return settings.preset
    if settings.mmdet_config:
        return "mask-rcnn"
    if earlier in DETECTORS:
        return str(earlier)
    is_large = images >= _ENOUGH_FOR_THE_PAPER
    is_asked_for = settings.model_fields_set & _OF_THE_PAPER
    return "mask-rcnn" if is_asked_for or (is_large and has_gpus()) else "dinov2"


def share_to_relearn(new_images: float, has_new_classes: bool) -> float:
    """Of the whole schedule. `new_images` is the share that the earlier model has not seen."""
    return max(new_images, _SHARE_FOR_NEW_CLASSES if has_new_classes else _LEAST_SHARE)


def completed(
    settings: TrainSettings, data: TrainingData, share: float | None, has_gpus: Callable[[], bool]
) -> TrainSettings:
    """With `share`, the model starts from another, and needs that much of a schedule."""
    count = len(data.views)
    settings = settings.changed(tile=data.tile) if data.tile else settings
    if settings.preset != "dinov2":
        views = max(_LARGE_POOL_EPOCHS * count * (share or 1), _FEWEST_VIEWS)
        steps = -int(-views // settings.batch_size) if share else PAPER_ITERATIONS
        return settings.changed(iterations=settings.iterations or steps)
    budget = _ON_GPUS if has_gpus() else _WITH_BF16 if _takes_bf16(settings) else _ON_CPUS
    most = max(budget.views, _LARGE_POOL_EPOCHS * count) if budget is _ON_GPUS else budget.views
    if data.facts.has_unnamed:  # any longer, and it learns that the unlabeled are background
        most = min(most, max(_VIEWS_OF_UNNAMED, _LARGE_POOL_EPOCHS * count))
    views = min(max(budget.epochs * count, _FEWEST_VIEWS), most) * (share or 1)
    batch_size = max(budget.batch_size, settings.workers or 1)
    if "batch_size" in settings.model_fields_set:
        batch_size = settings.batch_size
    return settings.changed(
        batch_size=batch_size,
        iterations=settings.iterations or -int(-views // batch_size),
        short_side=settings.short_side or _short_side(data, budget.side),
    )


def _takes_bf16(settings: TrainSettings) -> bool:
    """By this machine's processor, which on a cluster stands in for the workers'."""
    from sos_ray.compute import hardware

    return settings.mixed_precision and hardware.has_bf16(hardware.choose_device("cpu"))


def _short_side(data: TrainingData, most: int) -> int:
    """As small as leaves the objects visible, since a step costs what its pixels do."""
    sizes = [
        (min(view.size), np.sqrt(each.box[2] * each.box[3]), each.pseudo)
        for view in data.views
        for each in view.annotations
        if view.size and not each.crowd
    ]
    if not sizes:
        return most
    sides, objects, is_pseudo = np.array(sizes).T
    # A model's labels lack the smallest objects, so a person's count on their own as well.
    medians = [
        np.median(own) for own in (objects / sides, (objects / sides)[is_pseudo == 0]) if len(own)
    ]
    wanted = _OBJECT_SIDE / max(min(medians), 1e-6)
    wanted = min(wanted, _MOST_ENLARGED * np.median(sides), most)
    return max(_LEAST_SIDE, 64 * round(wanted / 64))
