"""How a run was labeled, and its identity: what really decided its masks."""

import os
from typing import Any

import msgspec

from sos_ray import config
from sos_ray.config import keys
from sos_ray.config.label import AS_BEFORE
from sos_ray.formats import jsonio, weights
from sos_ray.storage import Location
from sos_ray.store import migrations

FORMAT_VERSION = 2

_SAMPLING = {"prior.floor", "prior.from_minimum", "prior.prompts", "prior.spacing"}
_OF_SOME_PRIORS = {*_SAMPLING, "prior.source", "prior.known", "prior.grid_side"}
_USED_BY_PRIOR = {
    "grid": {"prior.grid_side"},
    "spx": {"prior.prompts"},
    "gt": {"prior.source", "prior.known", "prior.prompts"},
    "dist": {*_SAMPLING, "prior.source", "prior.known"},
    **{name: {*_SAMPLING, "prior.source"} for name in ("contour", "deepgaze", "maps", "unet")},
}


def in_use(values: dict[str, Any]) -> dict[str, Any]:
    """Those of the `label` settings, by dotted key, that have a say in the masks."""
    unused = {"preset"}  # only the values that it stands for count
    if values["segmenter"] == "bottom-up":
        unused |= {
            "sam",
            "prior",
            "backbones",
            "ranking",
            "seed",
            "selection.min_stability",
            "tile",
        }
    else:
        prior, ranking = values["prior.name"], values["ranking.enabled"]
        unused |= {"bottom_up", *(_OF_SOME_PRIORS - _USED_BY_PRIOR.get(prior, _SAMPLING))}
        backbones = {prior, "dinov2"} if ranking else {prior}
        unused |= {f"backbones.{name}" for name in {"dino", "dinov2", "cam"} - backbones}
        if not backbones & {"dino", "dinov2"}:
            unused.add("backbones.dino_size")
        if ranking:
            unused.discard("prior.from_minimum")  # the later prompts are drawn with it
        else:
            unused |= {"ranking.later_prompts", "ranking.adaptive_search"}
    return {k: v for k, v in values.items() if k not in unused and k.split(".")[0] not in unused}


class Manifest(msgspec.Struct):
    format_version: int  # of the file that it was read from
    settings: dict[str, Any]  # the `label` recipe, by component
    weights: dict[str, str]  # for each setting in use that names a file, the file's digest
    sam2: bool | None = None  # whether SAM's weights are SAM 2's; version 1 did not record it

    @staticmethod
    def read(file: Location) -> "Manifest":
        return jsonio.read_versioned(file, Manifest, FORMAT_VERSION, {1: migrations.manifest})

    @property
    def values(self) -> dict[str, Any]:
        """The stored settings, by dotted key."""
        return keys.dotted(self.settings)

    @property
    def as_before(self) -> dict[str, Any]:
        """Of `AS_BEFORE`, the settings that are younger than the run."""
        return {key: value for key, value in AS_BEFORE.items() if key not in self.values}

    def _completed(self) -> dict[str, Any]:
        return config.LabelSettings.declared() | self.as_before | self.values

    def identity(self) -> dict[str, Any]:
        """The settings in use, with the weights themselves in place of what they were called."""
        used = in_use(self._completed())
        return {key: self.weights.get(key, value) for key, value in used.items()}

    def differences(self, wanted: "Manifest") -> list[str]:
        """In words, each way in which labeling as `wanted` would give other masks."""
        before, now = self.identity(), wanted.identity()
        names, defaults = (self._completed(), wanted.values), config.LabelSettings.declared()
        found = []
        for key in before | now:
            then, given = (each.get(key) for each in names)
            if key in self.as_before and given in (None, defaults[key]):
                continue
            if key in before and key not in wanted.values:
                found.append(f"{key} is a setting of a later version of sos-ray")
            elif key in before and key in now and before[key] != now[key]:
                change = "has other weights" if then == given else f"was {then}, and is now {given}"
                found.append(f"{keys.short_name(key)} {change}")
        return found

    def is_sam2(self) -> bool:
        if self.sam2 is not None:
            return self.sam2
        name = self.values["sam.weights"]
        if weights.is_path(name) and not os.path.exists(weights.absolute(name)):
            pinned = {pin.sha256: repository for repository, pin in weights.PINS.items()}
            if self.weights["sam.weights"] not in pinned:
                # The weights are gone. SAM 2 has no `.pth` file that could have been read.
                return "sam2" in name and not name.endswith(".pth")
            name = pinned[self.weights["sam.weights"]]
        return weights.is_sam2(name)
