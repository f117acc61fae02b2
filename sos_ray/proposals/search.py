"""A wide search for candidates: later prompts go where the earlier ones have found little."""

from collections.abc import Callable

import cv2
import numpy as np
import torch

from sos_ray.compute import hardware
from sos_ray.config import LabelSettings
from sos_ray.proposals.candidates import Candidates
from sos_ray.proposals.priors.dinov2 import Patches
from sos_ray.proposals.records import Prepared
from sos_ray.proposals.sampling import Draws, from_map, pixels_at

ROUNDS = 3
_SPACING = 10


def search_further(
    batch: list[Prepared],
    found: list[Candidates],
    segment: Callable[[list[np.ndarray]], None],
    patches: list[Patches],
    settings: LabelSettings,
    draws: list[Draws],
) -> None:
    """`segment` adds to `found` the masks for each image's points."""
    interests = [(each.attention.amax(0) * each.rarity).cpu().numpy() for each in patches]
    for share in np.array_split(np.arange(settings.ranking.later_prompts), ROUNDS):
        rules = settings.prior.model_copy(
            update={"prompts": len(share), "spacing": _SPACING, "floor": 0}
        )
        segment(
            [
                from_map(_unexplored(own, interest), image.size, rules, own_draws).points
                for image, own, interest, own_draws in zip(
                    batch, found, interests, draws, strict=True
                )
            ]
        )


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
