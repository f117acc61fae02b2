"""A wide search for candidates: later prompts go where the earlier ones have found little.

An adaptive search ends when a round finds next to nothing new. Where the rounds kept finding, the
image is crowded, and further rounds go to the look-alikes of what was found. The first rounds
favour what is rare, and so miss rows of one thing: any image gets a short trial of look-alikes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
import torch

from sos_ray.compute import hardware
from sos_ray.config import LabelSettings
from sos_ray.proposals import look_alikes
from sos_ray.proposals.candidates import Candidates, overlaps
from sos_ray.proposals.priors.dinov2 import Patches
from sos_ray.proposals.records import Prepared
from sos_ray.proposals.sampling import NO_PROMPTS, Draws, from_map, pixels_at

ROUNDS = 3
_CROWD_ROUNDS = 6  # at most, each with half of `later_prompts`
_TRIAL_SHARE = 1 / 8  # of `later_prompts`
_SPACING = 10
_SAME_OBJECT = 0.5  # IoU
_GOOD_SCORE = 0.4  # of the way from `min_score` to 1
# Of some prompts, the share that found a good mask of something new.
_EXHAUSTED, _STILL_FINDING, _TRIAL_PASSED = 0.05, 0.16, 0.5


@dataclass
class _Search:
    """On one image."""

    found: Candidates
    good_score: float
    is_over: bool = False
    is_on_trial: bool = False  # for the next round alone

    def good(self) -> np.ndarray:
        return np.flatnonzero(np.array(self.found.scores) >= self.good_score)

    def end_below(self, share: float, first_prompt: int) -> None:
        """End unless that share of the prompts from `first_prompt` on found something new."""
        good, asked = self.good(), len(self.found.points) - first_prompt
        if self.is_over or not asked or not len(good):
            self.is_over = True
            return
        same = overlaps(self.found.shared_areas())[good][:, good] >= _SAME_OBJECT
        finders = np.array(self.found.slots)[good[~np.tril(same, -1).any(1)]] // 3
        self.is_over = len(np.unique(finders[finders >= first_prompt])) < share * asked


def search_further(
    batch: list[Prepared],
    found: list[Candidates],
    segment: Callable[[list[np.ndarray]], None],
    patches: list[Patches],
    settings: LabelSettings,
    draws: list[Draws],
) -> None:
    """`segment` adds to `found` the masks for each image's points."""
    ranking, floor = settings.ranking, settings.selection.min_score
    searches = [_Search(each, floor + _GOOD_SCORE * (1 - floor)) for each in found]
    first_later = [len(each.points) for each in found]

    def ask(points: Callable[[int], np.ndarray], least_share: float) -> None:
        before = [len(each.points) for each in found]
        segment([NO_PROMPTS.points if s.is_over else points(n) for n, s in enumerate(searches)])
        if ranking.adaptive_search:
            for search, first in zip(searches, before, strict=True):
                search.end_below(_TRIAL_PASSED if search.is_on_trial else least_share, first)
                search.is_on_trial = False

    def unexplored(count: int, n: int) -> np.ndarray:
        rules = settings.prior.model_copy(
            update={"prompts": count, "spacing": _SPACING, "floor": 0}
        )
        return from_map(_unexplored(found[n], interests[n]), batch[n].size, rules, draws[n]).points

    def alike(n: int) -> np.ndarray:
        most = int(ranking.later_prompts * (_TRIAL_SHARE if searches[n].is_on_trial else 1 / 2))
        return look_alikes.points(found[n], searches[n].good(), patches[n], most)

    interests = [(each.attention.amax(0) * each.rarity).cpu().numpy() for each in patches]
    for share in np.array_split(np.arange(ranking.later_prompts), ROUNDS):
        ask(partial(unexplored, len(share)), _EXHAUSTED)
    if not ranking.adaptive_search:
        return
    for search, first in zip(searches, first_later, strict=True):
        search.end_below(_STILL_FINDING, first)
        search.is_on_trial, search.is_over = search.is_over, False
    for _ in range(_CROWD_ROUNDS):
        ask(alike, _STILL_FINDING)


def _unexplored(found: Candidates, interest: np.ndarray) -> np.ndarray:
    """`interest` at the coarse masks' size, damped by the prompts in each pixel's smallest mask."""
    places, asked = pixels_at(found.points, found.shape), np.zeros(found.shape, np.uint8)
    asked.flat[places] = 1
    prior = cv2.resize(interest, found.shape[::-1]) * (cv2.dilate(asked, np.ones((5, 5))) == 0)
    if not len(found):
        return prior
    inside = (found.picture(found.logits) > 0).flatten(1)
    prompts = inside[:, hardware.upload(places, inside.device)].sum(1)
    by_falling_area = inside.count_nonzero(1).argsort(descending=True, stable=True)
    # Ranks begin at 1, so that 0 stands for no mask.
    ranks = by_falling_area.argsort().to(torch.int16) + 1
    smallest = (inside * ranks[:, None]).amax(0).int()
    counts = torch.nn.functional.pad(prompts[by_falling_area], (1, 0))
    return prior / (1 + 3 * counts.sqrt())[smallest].cpu().numpy().reshape(found.shape)
