"""The objectness model: a weighted sum of a mask's features, as plain data."""

from importlib.resources import files
from typing import Literal

import msgspec
import numpy as np

from sos_ray.formats import jsonio
from sos_ray.storage import Location
from sos_ray.store import features, migrations
from sos_ray.table import MaskTable

FORMAT_VERSION = 2

_CLIP = 4  # standard deviations
# On images of another kind than it has seen, what it has learned misleads. Between these distances
# from the usual image, in standard deviations, SAM's own score takes over.
_UNFAMILIAR_DISTANCES = 1.8, 2.3
_SAM_SCORE_THRESHOLD, _SAM_SCORE_SLOPE = 0.9, 10
# Sky, walls and floors run from border to border. Known objects alone do not teach that well.
_BORDER_PENALTY = 0.6  # for each border past the first
_BORDER_MARGIN = 0.005  # of the long side
# Where few masks stand out, an image's logits rise until its top k reach this. Scenery, at three
# borders or more, does not. None does unless that keeps a plausible object, one at a single border
# at most that SAM scores well, so an empty scene stays empty.
_TOP_K, _TOP_K_LOGIT = 3, 0.5
_MIN_SCORE_TO_RISE = 0.8


class Term(msgspec.Struct, frozen=True):
    """What a ranker holds for one feature."""

    weight: float
    spread: float  # its standard deviation among an image's masks
    usual: float  # the mean, and the standard deviation, of its average over an image
    usual_spread: float


class Ranker(msgspec.Struct, frozen=True):
    format_version: int
    origin: Literal["shipped", "fitted"]
    classes: list[str]  # the user's classes that it has seen
    offset: float
    features: dict[str, Term]

    @staticmethod
    def shipped(sam2: bool) -> "Ranker":
        data = files(__package__).joinpath(shipped_name(sam2)).read_bytes()
        return jsonio.parse_versioned(data, Ranker, FORMAT_VERSION, "the shipped ranker")

    @staticmethod
    def read(file: Location) -> "Ranker":
        stored = jsonio.read_versioned(file, Ranker, FORMAT_VERSION, {1: migrations.ranker})
        return msgspec.structs.replace(stored, format_version=FORMAT_VERSION)

    def objectness(self, found: MaskTable) -> np.ndarray:
        """(n,) from 0 to 1, for all of one image's masks. From 0.5, a mask is an object."""
        values = found.feature_columns(list(self.features))
        weights, spreads, usual, usual_spreads = np.array(
            [msgspec.structs.astuple(term) for term in self.features.values()]
        ).T
        learned = standardised(relative(values), spreads) @ weights + self.offset
        # Unlike the other features, DINOv2's do not shift with the size of SAM.
        from_dinov2 = [name in features.DINOV2 for name in self.features]
        distances = ((values.mean(0) - usual) / usual_spreads)[from_dinov2]
        unfamiliar = np.interp(np.sqrt(np.mean(distances**2)), _UNFAMILIAR_DISTANCES, (0, 1))
        by_sam = _SAM_SCORE_SLOPE * (found.scores - _SAM_SCORE_THRESHOLD)
        borders = _borders_reached(found)
        logits = (1 - unfamiliar) * learned + unfamiliar * by_sam
        logits -= _BORDER_PENALTY * (borders - 1).clip(0)
        rise = max(0, _TOP_K_LOGIT - np.sort(logits)[::-1][:_TOP_K][-1])
        plausible = (borders < 2) & (found.scores >= _MIN_SCORE_TO_RISE)
        if (logits[plausible] + rise >= 0).any():
            logits += rise * (borders < 3)
        return 1 / (1 + np.exp(-logits))


def _borders_reached(found: MaskTable) -> np.ndarray:
    corners, sides = found.boxes[:, :2], found.boxes[:, 2:]
    gaps = np.hstack([corners, found.size - corners - sides])
    return (gaps <= _BORDER_MARGIN * max(found.size)).sum(1)


def shipped_name(sam2: bool) -> str:
    """SAM 2 scores its masks in another way, and has a ranker of its own."""
    return "sam2.json" if sam2 else "sam.json"


def relative(values: np.ndarray) -> np.ndarray:
    """Against the image's other masks, which takes out what is particular to the scene."""
    return values - values.mean(0, dtype=np.float64)


def standardised(values: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    return (values / spreads).clip(-_CLIP, _CLIP)
