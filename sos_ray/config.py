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

LABEL_PRESETS: dict[str, dict[str, Any]] = {
    "authors": {},
    "paper": {"prior_floor": 0.0, "prior_from_minimum": True, "max_overlap": 0.95},
    "grid": {"prior": "grid", "min_score": 0.88, "min_stability": 0.95, "max_overlap": 0.7},
}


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

    preset: str = "authors"
    sam: Text = "vit-h"
    precision: Literal["auto", "fp32", "bf16", "int8"] = "auto"
    prior: Literal["dino", "grid"] = "dino"
    dino: Text = "timm/vit_small_patch16_224.dino"
    dino_size: Side = 640
    prior_floor: Share = 0.5
    prior_from_minimum: bool = False
    prompts: Annotated[Count, Field(le=4096)] = 50
    prompt_spacing: Whole = 20
    grid_side: Annotated[Count, Field(le=64)] = 64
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
        name = values.get("preset", cls.model_fields["preset"].default)
        if str(name) not in LABEL_PRESETS:
            raise ValueError(f"preset {name!r} is not one of {', '.join(LABEL_PRESETS)}")
        return LABEL_PRESETS[name] | dict(values)


class MergeSettings(Section):
    section = "merge"

    known: Known = "all"
    max_per_image: Whole = 10
    max_overlap: Share | None = None  # the run's, unless given


class TrainSettings(Section):
    section = "train"
    execution = frozenset(
        {"device", "workers", "loader_workers", "checkpoint_every", "log_every", "max_failures"}
        | {"retrain", "val_images", "val_truth", "val_known", "val_every"}
    )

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

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.workers or 1) > self.batch_size:
            raise ValueError("workers cannot exceed batch_size, the images of one step in all")
        if (self.val_images is None) != (self.val_truth is None):
            raise ValueError("val_images and val_truth go together")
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


class DataSettings(Section):
    section = "data"

    images: Text | None = None
    annotations: Text | None = None
    test_images: Text | None = None
    truth: Text | None = None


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
