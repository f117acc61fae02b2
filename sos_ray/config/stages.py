"""The settings of the stages that have few, and a whole configuration file."""

from typing import Annotated, Any, Literal

from pydantic import Field

from sos_ray.config.label import LabelSettings
from sos_ray.config.section import (
    Count,
    Distance,
    Known,
    PoolSettings,
    Positive,
    Section,
    Seed,
    Share,
    Text,
    Tile,
    Whole,
)
from sos_ray.config.train import TrainSettings


class MergeSettings(Section):
    section = "merge"

    find: Literal["objects", "classes", "both"] = "objects"
    finished: bool = True  # whether an annotated image has all of its objects of your classes
    cut_off: Share | None = None  # for all of your classes, in place of those that are learned
    known: Known = "all"
    max_per_image: Whole | None = None  # these two depend on the run, unless given
    max_overlap: Share | None = None
    min_objectness: Share = 0.5
    ranker: Literal["auto", "shipped"] = "auto"
    refit: bool = False
    levels: Literal["wholes", "parts", "both"] = "wholes"
    clean: bool | None = None  # unless given, for every preset but `paper` and `authors`

    def identity(self) -> dict[str, Any]:
        """The part of the recipe by which a merged file is known to be up to date."""
        unused = ("find", "finished", "cut_off") if self.find == "objects" else ()
        return {key: value for key, value in self.recipe().items() if key not in unused}


class PredictSettings(PoolSettings):
    section = "predict"

    min_score: Share | None = None  # these two are the model's own, unless given
    max_detections: Annotated[Count, Field(le=1500)] | None = None
    tile: Tile = "auto"  # as the model was trained

    def identity(self) -> dict[str, Any]:
        """The part of the recipe by which results are known to be up to date."""
        return {k: v for k, v in self.recipe().items() if (k, v) != ("tile", "auto")}


class TruthSettings(Section):
    """Which of the true objects are there to be found."""

    known: Known = "none"
    crowd_as_objects: bool = False


class ScoreSettings(TruthSettings):
    section = "score"

    by_class: bool = True


class EvaluateSettings(TruthSettings):
    section = "evaluate"

    budget: Literal["ldet", "oln"] = "ldet"
    classes: bool = False

    def identity(self) -> dict[str, Any]:
        """The part of the recipe by which metrics are known to be up to date."""
        return {key: value for key, value in self.recipe().items() if key != "classes" or value}


class ReportSettings(Section):
    section = "report"

    sample: Annotated[Count, Field(le=2000)] = 200
    seed: Seed = 0


class ExportSettings(Section):
    section = "export"

    format: Literal["coco", "yolo", "onnx"] = "coco"
    tolerance: Distance | None = None  # else by each mask's size
    min_score: Share | None = None  # in an ONNX file; else the model's own
    val_share: Annotated[Share, Field(lt=1)] = 0.2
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

    priors: list[str] = Field(default=[])
    arms: dict[str, dict[str, Any]] = Field(default={})
    vary: dict[str, list[Any]] = Field(default={})
    unet: dict[str, Any] = Field(default={})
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

    @property
    def labeling(self) -> LabelSettings:
        """Where `merge` is to find classes, the annotations are the examples, unless set."""
        label = self.label
        if self.merge.find == "objects" or label.examples or label.segmenter != "sam":
            return label
        examples = {"examples": self.data.annotations, "examples_known": self.merge.known}
        return label.model_copy(update=examples) if self.method == "sos" else label
