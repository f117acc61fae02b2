"""The objectness model: a weighted sum of a mask's features and its looks, as plain data."""

from importlib.resources import files
from typing import Literal

import msgspec
import numpy as np

from sos_ray import masks
from sos_ray.config.label import DINOV2
from sos_ray.formats import jsonio, weights
from sos_ray.storage import Location
from sos_ray.store import features, migrations
from sos_ray.table import MaskTable

FORMAT_VERSION = 3

_CLIP = 4  # standard deviations
_FEWEST_INNER = 3  # masks, to stand for an image
_COMPARED_MASKS = 1024  # the most among which a mask's look-alikes are counted
_LIKENESS_SCALE = 0.08  # a mask whose cosine is this far under 1 counts as 0.37 look-alikes
_SHARED_BOX = 0.2  # of the smaller one: from here, two masks are of one place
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
    scene_weight: float = 0  # on how far that average is from the usual


class Looks(msgspec.Struct, frozen=True):
    """What a ranker holds for the appearance vectors."""

    weights: list[float]  # on a vector, less the image's usual one
    look_alikes_weight: float
    usual_look_alikes: float
    trend: list[float] = []  # weights on a vector as it is, whatever its image
    usual_trend: float = 0


class Ranker(msgspec.Struct, frozen=True):
    format_version: int
    origin: Literal["shipped", "fitted"]
    classes: list[str]  # the user's classes that it has seen, or that a fit which lost to it had
    offset: float
    features: dict[str, Term]
    looks: Looks | None = None
    reference: Literal["all", "inner"] = "all"  # the masks that stand for their image
    beat_a_fit_to: int = 0  # this many annotated images

    @staticmethod
    def shipped(sam2: bool, voc: bool = False, dinov2: str | None = None) -> "Ranker":
        """`dinov2` is the digest of its weights. Others give vectors that mean something else."""
        data = files(__package__).joinpath(shipped_name(sam2, voc)).read_bytes()
        ranker = jsonio.parse_versioned(data, Ranker, FORMAT_VERSION, "the shipped ranker")
        is_other = dinov2 not in (None, weights.PINS[DINOV2].sha256)
        return msgspec.structs.replace(ranker, looks=None) if is_other else ranker

    @staticmethod
    def read(file: Location) -> "Ranker":
        stored = jsonio.read_versioned(file, Ranker, FORMAT_VERSION, {1: migrations.ranker})
        return msgspec.structs.replace(stored, format_version=FORMAT_VERSION)

    def objectness(self, found: MaskTable) -> np.ndarray:
        """(n,) from 0 to 1, for all of one image's masks. From 0.5, a mask is an object."""
        values = found.feature_columns(list(self.features))
        slopes, spreads, usual, usual_spreads, scene_slopes = np.array(
            [msgspec.structs.astuple(term) for term in self.features.values()]
        ).T
        reference = inner(found) if self.reference == "inner" else np.ones(len(found), bool)
        learned = standardised(relative(values, reference), spreads) @ slopes + self.offset
        scene = values[reference].mean(0) - usual
        learned += standardised(scene, usual_spreads) @ scene_slopes
        if (looks := self.looks) and (directions := found.directions) is not None:
            learned += relative(directions, reference) @ looks.weights
            alike = look_alikes(found, directions) - looks.usual_look_alikes
            learned += looks.look_alikes_weight * alike
            if looks.trend:
                learned += directions @ looks.trend - looks.usual_trend
        # Unlike the other features, DINOv2's do not shift with the size of SAM.
        from_dinov2 = [name in features.DINOV2 for name in self.features]
        distances = (scene / usual_spreads)[from_dinov2]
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


def shipped_name(sam2: bool, voc: bool) -> str:
    """SAM 2 scores its masks in another way, and has rankers of its own."""
    return f"rankers/{'sam2' if sam2 else 'sam'}{'-voc' * voc}.json"


def inner(found: MaskTable) -> np.ndarray:
    """(n,) bool: the masks that reach no border, or all where those are few.

    A tile keeps no others, so against these a mask ranks alike in a tile and in a whole picture.
    """
    chosen = found.feature_columns(["borders"])[:, 0] == 0
    return chosen | (chosen.sum() < _FEWEST_INNER)


def relative(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Against the image's `reference` masks, which takes out what is particular to the scene."""
    return values - values[reference].mean(0, dtype=np.float64)


def look_alikes(found: MaskTable, directions: np.ndarray) -> np.ndarray:
    """(n,): on a log scale, how many masks elsewhere in the image have its look and its size."""
    others = slice(_COMPARED_MASKS)
    sizes, box_areas = np.log(found.areas.clip(1)), found.boxes[:, 2] * found.boxes[:, 3]
    shared = masks.box_intersections(found.boxes, found.boxes[others])
    counted = shared < _SHARED_BOX * np.minimum.outer(box_areas, box_areas[others])
    counted &= np.abs(sizes[:, None] - sizes[others]) < 1
    alike = np.exp((directions @ directions[others].T - 1) / _LIKENESS_SCALE)
    return np.log1p((alike * counted).sum(1))


def standardised(values: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    return (values / spreads).clip(-_CLIP, _CLIP)
