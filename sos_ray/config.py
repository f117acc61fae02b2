"""Every setting and preset, defined once for flags, YAML and Python."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from sos_ray.errors import InputError


def _refuse_truth_values(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


_number = BeforeValidator(_refuse_truth_values)
Share = Annotated[float, _number, Field(ge=0, le=1)]
Count = Annotated[int, _number, Field(ge=1)]
Whole = Annotated[int, _number, Field(ge=0)]
Positive = Annotated[float, _number, Field(gt=0)]
Seed = Annotated[Whole, Field(lt=2**32)]
Side = Annotated[int, Field(ge=32, le=4096)]
Text = Annotated[str, BeforeValidator(lambda v: str(v) if hasattr(v, "__fspath__") else v)]
Known = str | list[str]
Device = Literal["auto", "cpu", "cuda"]

_RANKED = {
    "ranking": True,
    "prior": "dinov2",
    "prior_floor": 0.0,
    "prompts": 48,
    "prompt_spacing": 16,
    "min_score": 0.7,
    "max_overlap": 0.8,
}
LABEL_PRESETS: dict[str, dict[str, Any]] = {
    "ranked": _RANKED,
    "fast": _RANKED | {"sam": "sam2-tiny", "min_score": 0.5, "prompts": 32, "later_prompts": 48},
    "authors": {},
    "paper": {"prior_floor": 0.0, "prior_from_minimum": True, "max_overlap": 0.95},
    "grid": {"prior": "grid", "max_overlap": 0.7},
    "bottom-up": {"segmenter": "bottom-up", "min_score": 0.6, "max_overlap": 0.5},
}
# As the authors' code sets them. A preset's own values come first.
PRIOR_DEFAULTS: dict[str, dict[str, Any]] = {
    "dino": {},
    "dinov2": {"prior_floor": 0.1},
    "grid": {"min_score": 0.88, "min_stability": 0.95},
    "dist": {"prompt_spacing": 0, "prior_floor": 0.4},
    "gt": {},
    "spx": {},
    "contour": {"prompt_spacing": 10, "prior_floor": 0.7},
    "vocus2": {"prompt_spacing": 10, "prior_floor": 0.3},
    "deepgaze": {"prompt_spacing": 10, "prior_floor": 0.1},
    "maps": {"prompt_spacing": 10, "prior_floor": 0.1},
    "cam": {"prompt_spacing": 11, "prior_floor": 0.7},  # 4 px of 224
    "unet": {"prompt_spacing": 10, "prior_floor": 0.3},
}
PRIOR_SOURCES = {
    "dist": "a COCO file",
    "gt": "a COCO file",
    "deepgaze": "a folder of maps",
    "maps": "a folder of maps",
    "unet": "the model that `train --preset unet` wrote",
}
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


def _chosen(table: dict[str, dict[str, Any]], key: str, name: Any) -> dict[str, Any]:
    if str(name) not in table:
        raise ValueError(f"{key} {name!r} is not one of {', '.join(table)}")
    return table[name]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    section: ClassVar[str] = ""
    execution: ClassVar[frozenset[str]] = frozenset()
    """The settings that decide where and how fast the stage runs, but not its result."""

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Validate, with one message that names every bad key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError("; ".join(map(cls._explain, error.errors()))) from None

    @classmethod
    def _explain(cls, problem: Any) -> str:
        key = ".".join(filter(None, [cls.section, *map(str, problem["loc"])]))
        if problem["type"] != "extra_forbidden":
            given = f" (got {problem['input']!r})" if problem["loc"] else ""
            return f"{key}: {problem['msg'].removeprefix('Value error, ')}{given}"
        owner: Any = cls
        for name in problem["loc"][:-1]:
            owner = owner.model_fields[name].annotation
        close = difflib.get_close_matches(str(problem["loc"][-1]), owner.model_fields, 1)
        hint = f"did you mean {close[0]}?" if close else f"use {', '.join(owner.model_fields)}"
        return f"{key} is not a setting: {hint}"

    def recipe(self) -> dict[str, Any]:
        """The settings that change the result."""
        return self.model_dump(mode="json", exclude=set(self.execution))


class PoolSettings(Section):
    """How a model is spread over the images."""

    execution = frozenset({"device", "actors", "batch_size", "images_per_task"})

    device: Device = "auto"
    actors: Count | None = None
    batch_size: Annotated[Count, Field(le=256)] | None = None
    images_per_task: Annotated[Count, Field(le=1024)] | None = None


class LabelSettings(PoolSettings):
    section = "label"
    execution = PoolSettings.execution | {"embeddings", "embeddings_gb"}

    shared: ClassVar[tuple[str, ...]] = ("segmenter", "sam", "precision", "model")
    """Runs that agree in these can be labeled together, from one encoding of each image."""

    preset: str = "ranked"
    segmenter: Literal["sam", "bottom-up"] = "sam"
    sam: Text = "vit-h"
    model: Text | None = None
    precision: Literal["auto", "fp32", "bf16", "int8"] = "auto"
    prior: str = "dino"
    prior_source: Text | None = None
    prior_known: Known = "all"
    dino: Text = "timm/vit_small_patch16_224.dino"
    dinov2: Text = "timm/vit_small_patch14_reg4_dinov2.lvd142m"
    cam: Text = "timm/resnet50.tv_in1k"
    dino_size: Side = 640
    prior_floor: Share = 0.5
    prior_from_minimum: bool = False
    prompts: Annotated[Count, Field(le=4096)] = 50
    prompt_spacing: Whole = 20
    grid_side: Annotated[Count, Field(le=64)] = 64
    ranking: bool = False
    later_prompts: Annotated[Whole, Field(le=1024)] = 96
    refine: bool = True
    min_score: Share = 0.9
    min_stability: Share = 0.0
    max_overlap: Share = 0.2
    seed: Seed = 0
    embeddings: Text | None = None
    embeddings_gb: Positive = 20

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        given = _chosen(LABEL_PRESETS, "preset", values.get("preset", "ranked")) | dict(values)
        return _chosen(PRIOR_DEFAULTS, "prior", given.get("prior", "dino")) | given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.segmenter == "bottom-up") != (self.model is not None):
            raise ValueError("preset bottom-up and model, which `train` writes, go together")
        if self.segmenter == "bottom-up" and (self.ranking or self.precision == "int8"):
            raise ValueError("bottom-up has neither ranking nor int8")
        if self.prior in PRIOR_SOURCES and self.prior_source is None:
            raise ValueError(f"prior {self.prior} needs prior_source: {PRIOR_SOURCES[self.prior]}")
        return self

    def weights(self) -> list[str]:
        """The settings that name pretrained weights which are in use."""
        used = {"sam", self.prior, "dinov2" * self.ranking} if self.segmenter == "sam" else set()
        return [key for key in ("sam", "dino", "dinov2", "cam") if key in used]


class MergeSettings(Section):
    section = "merge"

    known: Known = "all"
    max_per_image: Whole | None = None  # these two depend on the run, unless given
    max_overlap: Share | None = None
    min_objectness: Share = 0.5
    ranker: Literal["auto", "shipped"] = "auto"
    refit: bool = False
    levels: Literal["wholes", "parts", "both"] = "wholes"


class TrainSettings(Section):
    section = "train"
    execution = frozenset(
        {"device", "workers", "loader_workers", "checkpoint_every", "log_every", "max_failures"}
        | {"retrain", "val_images", "val_truth", "val_known", "val_every"}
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
    loader_workers: Whole | None = None
    checkpoint_every: Count = 2500
    log_every: Count = 20
    max_failures: Whole = 10
    retrain: Literal["changed", "always"] = "changed"
    val_images: Text | None = None
    val_truth: Text | None = None
    val_known: Known = "none"
    val_every: Count = 10_000

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        return _chosen(TRAIN_PRESETS, "preset", values.get("preset", "mask-rcnn")) | dict(values)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.workers or 1) > self.batch_size:
            raise ValueError("workers cannot exceed batch_size, the images of one step in all")
        if (self.val_images is None) != (self.val_truth is None):
            raise ValueError("val_images and val_truth go together")
        if self.preset != "mask-rcnn" and (self.val_truth or self.mmdet_config or self.short_side):
            raise ValueError("val_truth, mmdet_config and short_side are for preset mask-rcnn")
        return self


class PredictSettings(PoolSettings):
    section = "predict"

    min_score: Share | None = None  # these two are the model's own, unless given
    max_detections: Annotated[Count, Field(le=1500)] | None = None


class ScoreSettings(Section):
    section = "score"

    known: Known = "none"
    crowd_as_objects: bool = False


class EvaluateSettings(ScoreSettings):
    section = "evaluate"

    budget: Literal["ldet", "oln"] = "ldet"


class ReportSettings(Section):
    section = "report"

    sample: Annotated[Count, Field(le=2000)] = 200
    seed: Seed = 0


class ExportSettings(Section):
    section = "export"

    format: Literal["coco", "yolo"] = "coco"
    tolerance: Annotated[float, _number, Field(ge=0)] = 0.0
    crowd_as_objects: bool = False


class DataSettings(Section):
    section = "data"

    images: Text | None = None
    annotations: Text | None = None
    test_images: Text | None = None
    truth: Text | None = None
    pool: Literal["folder", "annotations"] = "folder"

    @property
    def subset(self) -> str | None:
        """The file whose images make the pool, where it is not the whole folder."""
        return self.annotations if self.pool == "annotations" else None


class StudySettings(Section):
    section = "study"

    priors: list[str] = []
    arms: dict[str, dict[str, Any]] = {}
    vary: dict[str, list[Any]] = {}
    unet: dict[str, Any] = {}
    train: bool = False
    schedule: Annotated[Positive, Field(le=1)] = 0.25
    resamples: Annotated[Count, Field(le=100_000)] = 1000


class Settings(Section):
    """A whole configuration file."""

    out: Text | None = None
    method: Literal["sos", "mask-rcnn", "sam"] = "sos"
    until: Literal["label", "merge", "train", "predict", "evaluate"] = "evaluate"
    data: DataSettings = DataSettings()
    label: LabelSettings = LabelSettings()
    merge: MergeSettings = MergeSettings()
    train: TrainSettings = TrainSettings()
    predict: PredictSettings = PredictSettings()
    score: ScoreSettings = ScoreSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    report: ReportSettings = ReportSettings()
    export: ExportSettings = ExportSettings()
    study: StudySettings = StudySettings()
