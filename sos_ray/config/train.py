"""The settings of `train`."""

from typing import Any, Literal, Self

from pydantic import model_validator

from sos_ray.config.label import DINOV2
from sos_ray.config.section import (
    WAIT_MINUTES,
    Count,
    Device,
    Distance,
    Known,
    Positive,
    Section,
    Seed,
    Share,
    Side,
    Text,
    Tile,
    Whole,
    chosen,
)

DETECTORS = ("dinov2", "mask-rcnn")
PAPER_ITERATIONS = 90_000
_PAPER_SHORT_SIDE = 640, 800

_PIXEL_NETWORK = {
    "backbone": "timm/resnet18.a1_in1k",
    "batch_size": 8,
    "images_per_pass": 8,
    "iterations": 600,
    "checkpoint_every": 200,
}
TRAIN_PRESETS: dict[str, dict[str, Any]] = {
    "auto": {},  # one of the next two: see `stages/training_plan.py`
    "dinov2": {
        "backbone": DINOV2,
        "images_per_pass": 1,
        "warmup": 50,
        "lr_drops": (),
        "decay": 0.7,
        "log_every": 100,
    },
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
        | {"cache_gb", "warm_start"}
    )

    preset: str = "auto"
    known: Known = "all"
    classes: bool | None = None  # unless given, where pseudo annotations have your classes
    init: Text | None = None
    warm_start: bool | None = None  # unless given, in `run`
    hold_out: Whole | None = None  # images; unless given, by the preset and the data
    iterations: Count | None = None  # unless given, by the preset and the data
    batch_size: Count = 16
    images_per_pass: Count = 2
    lr: Positive | None = None  # at a batch of 16; the detector config's, unless given
    warmup: Whole = 1000
    lr_drops: tuple[Share, ...] = (2 / 3, 8 / 9)
    decay: Share = 0  # the last share of the steps, in which the rate falls evenly to 0
    short_side: Side | tuple[Side, Side] | None = None
    tile: Tile = "auto"
    mmdet_config: Text | None = None
    backbone: Text | None = "timm/resnet50.tv_in1k"
    mixed_precision: bool = True
    crowd_as_objects: bool = False
    seed: Seed = 0
    device: Device = "auto"
    workers: Count | None = None
    wait_minutes: Positive = WAIT_MINUTES
    cache_gb: Distance = 4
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
        return chosen(TRAIN_PRESETS, "preset", given.pop("preset", "auto")) | given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.workers or 1) > self.batch_size:
            raise ValueError("workers cannot exceed batch_size, the images of one step in all")
        if (self.val_images is None) != (self.val_truth is None):
            raise ValueError("val_images and val_truth go together")
        if self.mmdet_config and self.preset not in ("auto", "mask-rcnn"):
            raise ValueError("mmdet_config is for preset mask-rcnn")
        for key in ("val_truth", "short_side", "classes", "init", "hold_out"):
            if getattr(self, key) and not self.is_detector:
                raise ValueError(f"{key} is for the presets dinov2 and mask-rcnn")
        if self.tile_side and not self.is_detector:
            raise ValueError("tile is for the presets dinov2 and mask-rcnn")
        if self.preset == "dinov2" and (self.images_per_pass > 1 or not self.backbone):
            raise ValueError("preset dinov2 needs a backbone, and an images_per_pass of 1")
        return self

    def changed(self, **values: Any) -> Self:
        """With these values, and the defaults of a preset that they name."""
        return self.of(self.model_dump(exclude_unset=True) | values)

    @property
    def is_detector(self) -> bool:
        return self.preset in ("auto", *DETECTORS)

    @property
    def tile_side(self) -> int | None:
        return self.tile if isinstance(self.tile, int) else None

    @property
    def steps(self) -> int:
        return self.iterations or PAPER_ITERATIONS

    def scales(self) -> list[tuple[int, int]]:
        """The bounds on an input's long and short side, from the largest down."""
        sides = self.short_side or _PAPER_SHORT_SIDE
        least, most = (sides, sides) if isinstance(sides, int) else sorted(sides)
        return [(most * 1333 // 800, side) for side in range(most, least - 1, -32)]

    @property
    def passes(self) -> int:
        """How many groups of images make up a step. Each goes to one worker, whole."""
        return -(-self.batch_size // self.images_per_pass)

    def identity(self) -> dict[str, Any]:
        """The part of the recipe by which a model is known to be up to date."""
        changed = self.model_dump(exclude_defaults=True).keys() | _ALWAYS_IN_FINGERPRINT
        recipe = self.recipe() | {"iterations": self.steps}
        # These two count by what they come to: the classes' names, and the weights.
        return {k: v for k, v in recipe.items() if k in changed - {"classes", "init"}}
