"""Numbers that describe a mask as an object or not. None depends on a class or an annotation."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from sos_ray.proposals.candidates import overlaps, stability
from sos_ray.proposals.priors.dinov2 import Patches
from sos_ray.proposals.resemblance import EPSILON, by_dinov2
from sos_ray.proposals.sampling import pixels_at
from sos_ray.store.features import NAMES

_AGREEING_IOU = 0.7
_CONTAINED_SHARE = 0.8  # of the area

NONE = np.zeros((0, len(NAMES)), np.float32)
"""The features of no masks."""

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Answers:
    """All that SAM answered on one image: see `Candidates`."""

    points: np.ndarray
    scores: np.ndarray
    slots: np.ndarray
    shared_areas: np.ndarray


@dataclass(frozen=True)
class Measures:
    """What the device finds of some masks."""

    inside: np.ndarray  # (masks, height, width) bool, coarse
    columns: Columns
    products: np.ndarray  # (masks, masks): the dot products of the sums of their patches

    def take(self, indices: list[int]) -> "Measures":
        columns = {name: values[indices] for name, values in self.columns.items()}
        return Measures(self.inside[indices], columns, self.products[indices][:, indices])


def measure(logits: Tensor, patches: Patches) -> Measures:
    """The part of `describe` that runs on the device, for coarse `logits`, (masks, h, w)."""
    inside = logits > 0
    named, sums = by_dinov2(inside, patches)
    named["stability"] = stability(logits)
    values = torch.cat([torch.stack(list(named.values())), sums @ sums.T]).cpu().numpy()
    columns = dict(zip(named, values, strict=False))
    return Measures(inside.cpu().numpy(), columns, values[len(named) :])


def describe(answers: Answers, kept: np.ndarray, measures: Measures) -> np.ndarray:
    """(kept, features) float32, in the order of `NAMES`. `measures` are those of `kept`."""
    if not len(kept):
        return NONE
    inside, shared = measures.inside, answers.shared_areas[kept][:, kept].astype(float)
    prompted = inside.reshape(len(kept), -1)[:, pixels_at(answers.points, inside.shape[1:])]
    columns = measures.columns | _agreement(answers, kept, prompted)
    columns |= _outline(inside, np.diag(shared).clip(1))
    columns |= _family(shared, answers.scores[kept], measures.products)
    return np.column_stack([columns[name] for name in NAMES]).astype(np.float32)


def _agreement(answers: Answers, kept: np.ndarray, prompted: np.ndarray) -> Columns:
    """An object is what SAM answers to any point in it. `prompted` is (masks, prompts)."""
    scores, (prompt, which) = answers.scores, np.divmod(answers.slots, 3)
    areas = np.diag(answers.shared_areas)
    agrees = overlaps(answers.shared_areas)[kept] >= _AGREEING_IOU
    agrees[np.arange(len(kept)), kept] = True
    voters, voted = np.zeros(prompted.shape, bool), agrees.nonzero()
    voters[voted[0], prompt[voted[1]]] = True
    asked = (prompted | voters).sum(1)

    def share_where_first(by: np.ndarray) -> np.ndarray:
        np.maximum.at(best := np.zeros(prompted.shape[1]), prompt, by)
        return agrees[:, by == best[prompt]].sum(1) / asked

    return {
        "score": scores[kept],
        "agreeing_score": agrees @ scores / agrees.sum(1),
        "prompts": np.log(asked),
        "votes": np.log(agrees.sum(1)),
        "voting_share": voters.sum(1) / asked,
        "votes_per_prompt": agrees.sum(1) / asked,
        "best_share": share_where_first(scores),
        "largest_share": share_where_first(areas),
        **{f"slot_{n}_share": agrees[:, which == n].sum(1) / asked for n in range(3)},
    }


def _outline(inside: np.ndarray, area: np.ndarray) -> Columns:
    height, width = inside.shape[1:]
    pieces, hull, length = np.ones((3, len(inside)))
    boxes = np.tile([0, 0, 1, 1], (len(inside), 1))
    for index, mask in enumerate(inside.view(np.uint8)):
        if contours := cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
            pieces[index] = len(contours)
            length[index] += sum(cv2.arcLength(contour, True) for contour in contours)
            around = cv2.convexHull(np.concatenate(contours))
            hull[index] += cv2.contourArea(around) + cv2.arcLength(around, True) / 2
            boxes[index] = cv2.boundingRect(around)
    x, y, w, h = boxes.T
    edges = inside[:, 0], inside[:, -1], inside[:, :, 0], inside[:, :, -1]
    return {
        "area": np.log(area / (height * width)),
        "fill": area / (w * h),
        "elongation": np.abs(np.log(w / h)),
        "borders": np.sum([x <= 1, y <= 1, x + w >= width - 1, y + h >= height - 1], 0),
        "border_share": sum(edge.sum(1) for edge in edges) / length,
        "off_centre": np.hypot((x + w / 2) / width - 0.5, (y + h / 2) / height - 0.5),
        "pieces": np.log(pieces),
        "solidity": area / hull,
        "roughness": np.log(length / np.sqrt(area)),
    }


def _family(shared: np.ndarray, scores: np.ndarray, products: np.ndarray) -> Columns:
    """The masks that hold this one, and those that it holds. A part looks like its whole."""
    area = np.diag(shared).clip(1)
    within = (shared >= _CONTAINED_SHARE * area[:, None]) & (area > area[:, None])
    held = within.any(1)
    parent = np.where(within, area, np.inf).argmin(1)
    lengths = np.diag(products)
    # The cosine between a mask and the rest of another, from the sums over their patches.
    rest = np.sqrt(
        (lengths[:, None] - 2 * products + lengths).clip(EPSILON) * lengths[:, None] + EPSILON
    )
    alike = (products - lengths[:, None]) / rest * within
    each = np.arange(len(scores))
    return {
        "wholes": np.log1p(within.sum(1)),
        "whole_score": np.where(held, (within * scores).max(1) - scores, -0.2),
        "share_of_parent": np.where(held, area / area[parent], 0),
        "like_parent": alike[each, parent],
        "like_any_whole": alike.max(1),
        "parts": np.log1p(within.sum(0)),
        "largest_part": (within * area[:, None]).max(0) / area,
        "part_score": np.where(within.any(0), (within * scores[:, None]).max(0) - scores, -0.2),
        "unlike_parts": np.where(within, alike, 1).min(0),
    }
