"""The settings of `label`, by component. Each declared default is that of the default preset.

Stored runs are taken to have a new setting at its default, or else at its value in `AS_BEFORE`.
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from sos_ray.config.keys import SAM_NAMES, dotted, nested
from sos_ray.config.section import (
    Count,
    Known,
    PoolSettings,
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

DINOV2 = "timm/vit_small_patch14_reg4_dinov2.lvd142m"

AS_BEFORE: dict[str, Any] = {"tile": "off", "ranking.adaptive_search": False}
"""What was done before these settings existed. A run that began then goes on that way."""


class SamSettings(Section):
    execution = frozenset({"embeddings", "embeddings_gb"})

    weights: Text = "vit-h"
    embeddings: Text | None = None
    embeddings_gb: Positive = 20

    @field_validator("weights")
    @classmethod
    def _in_any_case(cls, name: str) -> str:
        return name.lower() if name.lower() in SAM_NAMES else name


class PriorSettings(Section):
    name: str = "dinov2"
    source: Text | None = None
    known: Known = "all"
    floor: Share = 0.0
    from_minimum: bool = False
    prompts: Annotated[Count, Field(le=4096)] = 48
    spacing: Whole = 16
    grid_side: Annotated[Count, Field(le=64)] = 64


class BackboneSettings(Section):
    """The networks behind the priors, the features and the appearance vectors."""

    dino: Text = "timm/vit_small_patch16_224.dino"
    dinov2: Text = DINOV2
    cam: Text = "timm/resnet50.tv_in1k"
    dino_size: Side = 640


class RankingSettings(Section):
    enabled: bool = True
    later_prompts: Annotated[Whole, Field(le=1024)] = 96
    adaptive_search: bool = True


class SelectionSettings(Section):
    min_score: Share = 0.7
    min_stability: Share = 0.0
    max_overlap: Share = 0.8


class BottomUpSettings(Section):
    model: Text | None = None
    refine: bool = True


# Values are laid over each other in this order: the SOS authors', the prior's, the preset's, and
# the user's.
_AUTHORS = {
    "tile": "off",
    "prior.name": "dino",
    "prior.floor": 0.5,
    "prior.prompts": 50,
    "prior.spacing": 20,
    "ranking.enabled": False,
    "selection.min_score": 0.9,
    "selection.max_overlap": 0.2,
}
PRIOR_DEFAULTS: dict[str, dict[str, Any]] = {
    "dino": {},
    "dinov2": {"prior.floor": 0.1},
    "grid": {"selection.min_score": 0.88, "selection.min_stability": 0.95},
    "dist": {"prior.spacing": 0, "prior.floor": 0.4},
    "gt": {},
    "spx": {},
    "contour": {"prior.spacing": 10, "prior.floor": 0.7},
    "vocus2": {"prior.spacing": 10, "prior.floor": 0.3},
    "deepgaze": {"prior.spacing": 10, "prior.floor": 0.1},
    "maps": {"prior.spacing": 10, "prior.floor": 0.1},
    "cam": {"prior.spacing": 11, "prior.floor": 0.7},  # 4 px of 224
    "unet": {"prior.spacing": 10, "prior.floor": 0.3},
}
_PRIORS_OF_WHOLE_IMAGES = "gt", "dist", "deepgaze", "maps"
PRIOR_SOURCES = {
    "dist": "a COCO file",
    "gt": "a COCO file",
    "deepgaze": "a folder of maps",
    "maps": "a folder of maps",
    "unet": "the model that `train --preset unet` wrote",
}


class LabelSettings(PoolSettings):
    section = "label"
    # Vectors can be added to a run's masks at any time, and examples only ever add masks. So
    # neither is part of its recipe.
    execution = PoolSettings.execution | {
        "appearance",
        "examples",
        "examples_known",
        "search_again",
    }

    shared: ClassVar[tuple[str, ...]] = ("segmenter", "sam.weights", "precision", "bottom_up.model")
    """Runs that agree in these can be labeled together, from one encoding of each image."""

    preset: str = "ranked"
    segmenter: Literal["sam", "bottom-up"] = "sam"
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto"
    seed: Seed = 0
    tile: Tile = "auto"
    appearance: bool = True
    examples: Text | None = None
    examples_known: Known = "all"
    search_again: bool = False
    sam: SamSettings = SamSettings()
    prior: PriorSettings = PriorSettings()
    backbones: BackboneSettings = BackboneSettings()
    ranking: RankingSettings = RankingSettings()
    selection: SelectionSettings = SelectionSettings()
    bottom_up: BottomUpSettings = BottomUpSettings()

    @classmethod
    def _with_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        parts = {k: v.model_dump() if isinstance(v, Section) else v for k, v in given.items()}
        own = {key: value for key, value in dotted(parts).items() if value not in (None, "")}
        values = chosen(_presets(), "preset", own.pop("preset", "ranked")) | own
        prior = values.pop("prior.name", _AUTHORS["prior.name"])
        return nested(_AUTHORS | dotted(chosen(PRIOR_DEFAULTS, "prior", prior)) | values)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.segmenter == "bottom-up") != (self.bottom_up.model is not None):
            raise ValueError("preset bottom-up and model, which `train` writes, go together")
        if self.segmenter == "bottom-up" and (self.ranking.enabled or self.precision == "int8"):
            raise ValueError("bottom-up has neither ranking nor int8")
        if self.segmenter == "bottom-up" and self.examples:
            raise ValueError("examples steer SAM's prompts, and bottom-up has none")
        if isinstance(self.tile, int) and not self.can_tile:
            what = "bottom-up" if self.segmenter == "bottom-up" else f"prior {self.prior.name}"
            raise ValueError(f"tile: {what} takes whole images alone")
        if (needed := PRIOR_SOURCES.get(self.prior.name)) and self.prior.source is None:
            raise ValueError(f"prior {self.prior.name} needs prior_source: {needed}")
        return self

    @property
    def can_tile(self) -> bool:
        return self.segmenter == "sam" and self.prior.name not in _PRIORS_OF_WHOLE_IMAGES

    @classmethod
    def declared(cls) -> dict[str, Any]:
        """The recipe that the declared defaults make, by dotted key."""
        return dotted(cls.model_construct().recipe())

    def values(self) -> dict[str, Any]:
        """Every setting, by dotted key."""
        return dotted(self.model_dump())

    def changed(self, changes: Mapping[str, Any]) -> Self:
        return self.of(self.values() | dotted(changes))


def _presets() -> dict[str, dict[str, Any]]:
    declared = LabelSettings.declared()
    ranked = {key: declared[key] for key in _AUTHORS}
    fast = {
        "sam.weights": "sam2-tiny",
        "selection.min_score": 0.5,
        "prior.prompts": 32,
        "ranking.later_prompts": 48,
    }
    return {
        "ranked": ranked,
        "fast": ranked | fast,
        "authors": {},
        "paper": {"prior.floor": 0.0, "prior.from_minimum": True, "selection.max_overlap": 0.95},
        "grid": {"prior.name": "grid", "selection.max_overlap": 0.7},
        "bottom-up": {
            "segmenter": "bottom-up",
            "selection.min_score": 0.6,
            "selection.max_overlap": 0.5,
        },
    }
