"""The objectness model: a weighted sum of a mask's features, as plain data."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any, Literal

import msgspec
import numpy as np

from sos_ray.formats import jsonio
from sos_ray.formats.storage import Location
from sos_ray.formats.stored import StoredMasks

FORMAT_VERSION = 1
APPEARANCE = slice(21, 39)
"""The features that come from DINOv2. Unlike the others, they do not shift with SAM's size."""

_LIMIT = 4  # standard deviations
# What it has learned misleads on images of another kind. There, SAM's own score decides.
_STRANGE = 1.8, 2.3  # standard deviations
_CLEAN, _CLEAN_SLOPE = 0.9, 10
# Where no mask stands out, an image's best are objects all the same.
_LEADER = 2
_WITHIN = 0.5
# Sky, walls and floors run from border to border. Known objects alone do not teach that well.
_SCENERY = 0.6  # for each border past the first
_MARGIN = 0.005  # of the long side


class Ranker(msgspec.Struct, frozen=True):
    format_version: int
    origin: Literal["shipped", "fitted"]
    classes: list[str]  # the user's classes that it has seen
    spreads: list[float]
    weights: list[float]
    offset: float
    usual: list[float]  # an image's mean features, over the images that it has seen
    usual_spreads: list[float]

    @staticmethod
    def shipped(label_settings: Mapping[str, Any]) -> "Ranker":
        data = files(__package__).joinpath(shipped_name(label_settings)).read_bytes()
        return jsonio.parse_versioned(data, Ranker, FORMAT_VERSION, "the shipped ranker")

    @staticmethod
    def read(file: Location) -> "Ranker":
        return jsonio.read_versioned(file, Ranker, FORMAT_VERSION)

    def objectness(self, found: StoredMasks) -> np.ndarray:
        """(n,) from 0 to 1, for all of one image's masks. From 0.5, a mask is an object."""
        assert found.features is not None
        logits = standardised(relative(found.features), self.spreads) @ self.weights + self.offset
        strange = self._strangeness(found.features)
        logits = (1 - strange) * logits + strange * _CLEAN_SLOPE * (found.scores - _CLEAN)
        logits -= _SCENERY * (_borders_reached(found) - 1).clip(0)
        leader = np.sort(logits)[::-1][: _LEADER + 1][-1]
        return 1 / (1 + np.exp(min(0, leader - _WITHIN) - logits))

    def _strangeness(self, features: np.ndarray) -> float:
        """From 0 for an image like those that it has seen, to 1 for one of another kind."""
        distances = (features.mean(0) - self.usual) / self.usual_spreads
        return float(np.interp(np.sqrt(np.mean(distances[APPEARANCE] ** 2)), _STRANGE, (0, 1)))


def _borders_reached(found: StoredMasks) -> np.ndarray:
    corners, sides = found.boxes[:, :2], found.boxes[:, 2:]
    gaps = np.hstack([corners, found.size - corners - sides])
    return (gaps <= _MARGIN * max(found.size)).sum(1)


def shipped_name(label_settings: Mapping[str, Any]) -> str:
    """SAM 2 scores its masks in another way, and has a ranker of its own."""
    return "sam2.json" if "sam2" in label_settings["sam"] else "sam.json"


def relative(features: np.ndarray) -> np.ndarray:
    """Against the image's other masks, which takes out what is particular to the scene."""
    return features - features.mean(0, dtype=np.float64)


def standardised(features: np.ndarray, spreads: Any) -> np.ndarray:
    return (features / spreads).clip(-_LIMIT, _LIMIT)
