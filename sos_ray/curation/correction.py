"""What verdicts teach about unnamed objects: which kinds of mask the ranking overrates.

A mask's objectness moves, as a logit, by how much it resembles the right masks and the wrong ones.
One that is like neither keeps it, so a few verdicts change little.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from sos_ray import masks
from sos_ray.curation.classifier import Kernel, describe
from sos_ray.store.verdicts import Sheet
from sos_ray.table import MaskTable

_SAME_MASK = 0.65  # IoU
_PLAUSIBLE = 0.3  # objectness
_LANDMARKS = 512
_MOST_MASKS = 8000
_L2_PENALTY = 1 / 8
# Verdicts of one kind alone would only say that all masks are wrong, or right. So the pool's
# plausible masks join them as half right, with this much weight for each verdict.
_POOL_WEIGHT = 0.1
_POOL_MASKS = 1000

Ranked = tuple[MaskTable, np.ndarray]
"""An image's masks, and their objectness before any verdict."""


@dataclass(frozen=True)
class Correction:
    kernel: Kernel
    slopes: np.ndarray  # (landmarks,)
    calibration: float  # what turns a corrected logit into that of being right

    def __call__(self, found: MaskTable, objectness: np.ndarray) -> np.ndarray:
        if found.appearance is None or not len(found):
            return objectness
        likeness = self.kernel(self.kernel.placed(describe(found)))
        return expit(_logit(objectness) + likeness @ self.slopes)

    def chances(self, corrected: np.ndarray) -> np.ndarray:
        """Of being right, for masks of this objectness."""
        return expit(_logit(corrected) + self.calibration)


def _logit(shares: np.ndarray) -> np.ndarray:
    return logit(shares.clip(1e-4, 1 - 1e-4))


def _targets(sheet: Sheet, found: MaskTable, objectness: np.ndarray) -> np.ndarray:
    """(masks,): 1 for a right one, 0 for a wrong one, and NaN where nobody has said."""
    verdicts = [each for each in sheet.verdicts if each.ruling != "stray"]
    overlaps = np.pad(masks.iou(found.rles, sheet.rles(verdicts)), ((0, 0), (0, 1)))
    targets = np.array([*(each.stands for each in verdicts), 0], float)[overlaps.argmax(1)]
    unsaid = np.where(bool(sheet.finished) & (objectness >= _PLAUSIBLE), 0, np.nan)
    return np.where(overlaps.max(1) > _SAME_MASK, targets, unsaid)


def fit(judged: Sequence[tuple[Sheet, Ranked]], pool: Sequence[Ranked]) -> Correction | None:
    """`pool` is a sample of the images. None where no verdict is on a mask of the run."""
    from scipy.optimize import brentq, minimize

    said = _rows([(*ranked, _targets(sheet, *ranked)) for sheet, ranked in judged], _MOST_MASKS)
    if said is None:
        return None
    halves = [(*ranked, np.where(ranked[1] >= _PLAUSIBLE, 0.5, np.nan)) for ranked in pool]
    parts = [said, *filter(None, [_rows(halves, _POOL_MASKS)])]
    numbers, priors, targets = map(np.concatenate, zip(*parts, strict=True))
    count = len(said[0])
    weights = np.ones(len(targets))
    weights[count:] = _POOL_WEIGHT * count / max(len(targets) - count, 1)
    kernel = Kernel.of(numbers, numbers[:_LANDMARKS])
    whitening = kernel.whitening()
    inputs = kernel(kernel.placed(numbers)) @ whitening

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        offset, slopes = values[0], values[1:]
        logits = priors + offset + inputs @ slopes.astype(np.float32)
        errors = weights * (expit(logits) - targets)
        total = weights @ (np.logaddexp(0, logits) - targets * logits)
        gradient = errors.astype(np.float32) @ inputs + _L2_PENALTY * slopes
        return total + _L2_PENALTY * slopes @ slopes / 2, np.append(errors.sum(), gradient)

    # The offset is fitted and then left out, so that about as many masks are kept as before.
    slopes = minimize(loss, np.zeros(inputs.shape[1] + 1), jac=True, method="L-BFGS-B").x[1:]
    logits, right = priors[:count] + inputs[:count] @ slopes, targets[:count].sum()
    calibration = brentq(lambda x: expit(logits + x).sum() + x - right, -count - 1, count + 1)
    return Correction(kernel, (whitening @ slopes).astype(np.float32), calibration)


def _rows(
    images: Sequence[tuple[MaskTable, np.ndarray, np.ndarray]], most: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Shuffled, for up to `most` masks that have a target: their numbers, logits and targets."""
    parts = [
        (describe(found)[known], _logit(objectness[known]), targets[known])
        for found, objectness, targets in images
        if found.appearance is not None and (known := ~np.isnan(targets)).any()
    ]
    if not parts:
        return None
    numbers, priors, targets = map(np.concatenate, zip(*parts, strict=True))
    taken = np.random.default_rng(0).permutation(len(targets))[:most]
    return numbers[taken], priors[taken], targets[taken]
