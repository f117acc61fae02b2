"""What all groups of settings share: their types, their checks and their messages."""

import difflib
import reprlib
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from sos_ray.config.keys import SHORT_KEYS, short_name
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
Distance = Annotated[float, _number, Field(ge=0)]
Seed = Annotated[Whole, Field(lt=2**32)]
Side = Annotated[int, Field(ge=32, le=4096)]
Text = Annotated[str, BeforeValidator(lambda v: str(v) if hasattr(v, "__fspath__") else v)]
WAIT_MINUTES = 20  # a new GPU node must start, and pull an image of several GB

_TILE_SIDES = range(128, 16_385)


def _tile(value: Any) -> Any:
    text = "off" if value is False else str(value).strip().lower()  # YAML 1.1 reads `off` so
    if text in ("auto", "off"):
        return text
    if text.isdecimal() and int(text) in _TILE_SIDES:
        return int(text)
    raise ValueError(f"must be auto, off, or pixels from {_TILE_SIDES[0]} to {_TILE_SIDES[-1]}")


Tile = Annotated[Literal["auto", "off"] | int, BeforeValidator(_tile)]
Known = str | list[str]
Device = Literal["auto", "cpu", "cuda"]


def chosen(table: dict[str, dict[str, Any]], key: str, name: Any) -> dict[str, Any]:
    """The values that `name` stands for, in any case. `key` is the setting that gave it."""
    if not isinstance(name, str) or name.strip().lower() not in table:
        raise ValueError(f"{key} {reprlib.repr(name)} is not one of {', '.join(table)}")
    return table[name.strip().lower()] | {key: name.strip().lower()}


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    section: ClassVar[str] = ""
    execution: ClassVar[frozenset[str]] = frozenset()
    """The settings that decide where and how fast the stage runs, but not its result."""

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, values: Any) -> Any:
        """A choice may be in any case, and an empty value leaves its setting at the default."""
        if not isinstance(values, Mapping):
            return values
        given = {}
        for key, value in values.items():
            field = cls.model_fields.get(key)
            kind: Any = field and field.annotation
            if kind and (value == "" or value is None) and type(None) not in get_args(kind):
                continue
            is_choice = get_origin(kind) is Literal and isinstance(value, str)
            given[key] = value.strip().lower() if is_choice else value
        return cls._with_preset(given)

    @classmethod
    def _with_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given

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
        if key.startswith("label."):
            key = "label." + short_name(key.removeprefix("label."))
        if problem["type"] != "extra_forbidden":
            given = f" (got {reprlib.repr(problem['input'])})" if problem["loc"] else ""
            return f"{key}: {problem['msg'].removeprefix('Value error, ')}{given}"
        owner: Any = cls
        for name in problem["loc"][:-1]:
            owner = owner.model_fields[name].annotation
        names = [*owner.model_fields, *(SHORT_KEYS if owner.section == "label" else ())]
        close = difflib.get_close_matches(str(problem["loc"][-1]), names, 1)
        hint = f"did you mean {close[0]}?" if close else f"use {', '.join(owner.model_fields)}"
        return f"{key} is not a setting: {hint}"

    def recipe(self) -> dict[str, Any]:
        """The settings that change the result."""
        values = self.model_dump(mode="json", exclude=set(self.execution))
        parts = {key: part for key in values if isinstance(part := getattr(self, key), Section)}
        return values | {key: part.recipe() for key, part in parts.items()}


class PoolSettings(Section):
    """How a model is spread over the images."""

    execution = frozenset(
        {"device", "actors", "actors_per_gpu", "batch_size", "images_per_task", "wait_minutes"}
    )

    device: Device = "auto"
    actors: Count | None = None
    actors_per_gpu: Annotated[Count, Field(le=16)] | None = None
    batch_size: Annotated[Count, Field(le=256)] | None = None
    images_per_task: Annotated[Count, Field(le=1024)] | None = None
    wait_minutes: Positive = WAIT_MINUTES
