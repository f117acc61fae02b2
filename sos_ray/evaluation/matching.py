"""COCO's greedy matching, for all images, thresholds and size ranges at once."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Pairs:
    """The detections and true objects that overlap enough to match, by detection and then truth.

    Both are numbered across all images. An image's detections are numbered in falling score.
    """

    image: np.ndarray
    detection: np.ndarray
    truth: np.ndarray
    iou: np.ndarray

    @staticmethod
    def of(overlaps: list[np.ndarray], least: float) -> "Pairs":
        """From each image's (detections, truths) matrix of overlaps."""
        parts = [(np.zeros(0, int),) * 3 + (np.zeros(0),)]
        detections = truths = 0
        for image, matrix in enumerate(overlaps):
            d, t = np.nonzero(matrix >= least)
            parts.append((np.full(len(d), image), d + detections, t + truths, matrix[d, t]))
            detections, truths = detections + matrix.shape[0], truths + matrix.shape[1]
        return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def match(
    pairs: Pairs, detections: int, crowd: np.ndarray, ignored: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    """(detections, cases, thresholds): the truth that each detection matches, or -1.

    `crowd` is (truths,), and `ignored` is (truths, cases). In falling score, a detection takes the
    free truth that it overlaps most, an ignored one only for want of another. A crowd stays free.
    Images do not affect each other, so each round settles one detection of every image.
    """
    matched = np.full((detections, ignored.shape[1], len(thresholds)), -1, np.int32)
    if not len(pairs.iou):
        return matched
    taken = np.zeros((len(crowd), *matched.shape[1:]), bool)
    number = np.unique(pairs.detection, return_inverse=True)[1]
    turn = number - number[np.searchsorted(pairs.image, pairs.image)]
    # Of two equal overlaps COCO takes the later truth, so the best pair of a detection comes last.
    order = np.lexsort((pairs.truth, pairs.iou, pairs.detection, turn))
    for chosen in np.split(order, np.flatnonzero(np.diff(turn[order])) + 1):
        detection, truth = pairs.detection[chosen], pairs.truth[chosen]
        possible = ~taken[truth] & (pairs.iou[chosen, None] >= thresholds)[:, None]
        size = len(chosen)
        preference = (np.arange(1, size + 1)[:, None] + size * ~ignored[truth]).astype(np.int32)
        starts = np.flatnonzero(np.diff(detection, prepend=-1))
        best = np.maximum.reduceat(possible * preference[..., None], starts)
        row, case, threshold = np.nonzero(best)
        winner = truth[(best[row, case, threshold] - 1) % size]
        matched[detection[starts[row]], case, threshold] = winner
        taken[winner, case, threshold] = ~crowd[winner]
    return matched


def harmonic_mean(a: float, b: float) -> float:
    return 2 * a * b / (a + b) if a + b else 0.0
