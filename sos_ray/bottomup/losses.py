"""Losses for features on a projective sphere, where f and -f are one point.

The paper's formulas are not public. These are a reconstruction from its supplement.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

_MOST_ENTITIES = 48
_NEAR = 5  # pixels around an entity, where repulsion matters most
_FAR_WEIGHT = 0.1
_SHARPNESS = 12.0


def mean_lines(features: Tensor, members: Tensor) -> Tensor:
    """(k, d): the principal axis of each group, for `features` (n, d) and `members` (k, n)."""
    outer = (features[:, :, None] * features[:, None]).flatten(1)
    scatter = (members @ outer).unflatten(1, (features.shape[1], -1))
    return torch.linalg.eigh(scatter).eigenvectors[..., -1]


def entity_losses(features: Tensor, entities: Tensor) -> dict[str, Tensor]:
    """For one image's unit `features` (h, w, d) and `entities` (h, w).

    Entities count from 1. A pixel of 0 is in none of them: it is pushed away from each, but drawn
    to nothing, since such pixels need not be one thing. A negative pixel takes no part.
    """
    numbers = entities[entities > 0].unique()
    if not len(numbers):
        return dict.fromkeys(("attraction", "repulsion", "segmentation"), features.sum() * 0)
    if len(numbers) > _MOST_ENTITIES:
        numbers = numbers[torch.randperm(len(numbers), device=numbers.device)[:_MOST_ENTITIES]]
    inside = (entities == numbers[:, None, None]).float()
    # Dilation, as two passes over the image with the entities as channels.
    near = inside[None].contiguous(memory_format=torch.channels_last)
    for side, padding in (((2 * _NEAR + 1, 1), (_NEAR, 0)), ((1, 2 * _NEAR + 1), (0, _NEAR))):
        near = F.max_pool2d(near, side, 1, padding)
    inside, features = inside.flatten(1), features.flatten(0, 1)
    outside = (1 - inside) * (entities.flatten() >= 0)
    near = near[0].flatten(1) * outside
    alignment = (mean_lines(features.detach(), inside) @ features.T).square()

    def mean(values: Tensor, over: Tensor) -> Tensor:
        return ((values * over).sum(1) / over.sum(1).clamp_min(1)).mean()

    # Each line induces a soft mask, which is scored by Dice in the entity's surroundings.
    soft = torch.sigmoid(_SHARPNESS * (alignment - 0.5))
    hits, spill = (soft * inside).sum(1), (soft * near).sum(1)
    return {
        "attraction": mean(1 - alignment, inside),
        "repulsion": mean(alignment, near) + _FAR_WEIGHT * mean(alignment, outside),
        "segmentation": (1 - 2 * hits / (hits + spill + inside.sum(1))).mean(),
    }
