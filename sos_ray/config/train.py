"""The settings of `train`."""

from typing import Any, Literal, Self

from pydantic import model_validator

from sos_ray.config.section import (
    WAIT_MINUTES,
    Count,
    Device,
    Known,
    Positive,
    Section,
    Seed,
    Share,
    Side,
    Text,
    Whole,
    chosen,
)

_PIXEL_NETWORK = {
    "backbone": "timm/resnet18.a1_in1k",
    "batch_size": 8,
    "images_per_pass": 8,
    "iterations": 600,
    "checkpoint_every": 200,
}
TRAIN_PRESETS: dict[str, dict[str, Any]] = {
    "mask-rcnn": {},
    "bottom-up": _PIXEL_NETWORK,
    "unet": _PIXEL_NETWORK,
}
# A model's fingerprint holds these always, and any other setting only where it is not at its
# default. So a new setting gives nobody's model a reason to be trained again.
_ALWAYS_IN_FINGERPRINT = frozenset(
    "preset known iterations batch_size images_per_pass lr warmup lr_drops short_side mmdet_config "
    "backbone mixed_precision crowd_as_objects seed".split()
)


class TrainSettings(Section):
    section = "train"
    execution = frozenset(
        {"device", "workers", "loader_workers", "checkpoint_every", "log_every", "max_failures"}
        | {"wait_minutes", "retrain", "val_images", "val_truth", "val_known", "val_every"}
    )

    preset: str = "mask-rcnn"
    known: Known = "all"
    iterations: Count = 90_000
    batch_size: Count = 16
    images_per_pass: Count = 2
    lr: Positive | None = None  # at a batch of 16; the detector config's, unless given
    warmup: Whole = 1000
    lr_drops: tuple[Share, ...] = (2 / 3, 8 / 9)
    short_side: Side | tuple[Side, Side] | None = None
    mmdet_config: Text | None = None
    backbone: Text | None = "timm/resnet50.tv_in1k"
    mixed_precision: bool = True
    crowd_as_objects: bool = False
    seed: Seed = 0
    device: Device = "auto"
    workers: Count | None = None
    wait_minutes: Positive = WAIT_MINUTES
    loader_workers: Whole | None = None
    checkpoint_every: Count = 2500
    log_every: Count = 20
    max_failures: Whole = 10
    retrain: Literal["changed", "always"] = "changed"
    val_images: Text | None = None
    val_truth: Text | None = None
    val_known: Known = "none"
    val_every: Count = 10_000

    @classmethod
    def _with_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        return chosen(TRAIN_PRESETS, "preset", given.pop("preset", "mask-rcnn")) | given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.workers or 1) > self.batch_size:
            raise ValueError("workers cannot exceed batch_size, the images of one step in all")
        if (self.val_images is None) != (self.val_truth is None):
            raise ValueError("val_images and val_truth go together")
        if self.preset != "mask-rcnn" and (self.val_truth or self.mmdet_config or self.short_side):
            raise ValueError("val_truth, mmdet_config and short_side are for preset mask-rcnn")
        return self

    @property
    def passes(self) -> int:
        """How many groups of images make up a step. Each goes to one worker, whole."""
        return -(-self.batch_size // self.images_per_pass)

    def identity(self) -> dict[str, Any]:
        """The part of the recipe by which a model is known to be up to date."""
        changed = self.model_dump(exclude_defaults=True).keys() | _ALWAYS_IN_FINGERPRINT
        return {key: value for key, value in self.recipe().items() if key in changed}
