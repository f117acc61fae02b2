"""Losses for features on a projective sphere, where f and -f are one point.

The paper's formulas are not public. These are a reconstruction from its supplement.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from sos_ray.models.pixelnet.network import CLOSENESS

_MOST_ENTITIES = 48
_NEAR = 5  # pixels around an entity, where repulsion matters most
_UNANNOTATED_WEIGHT = 0.3
_FAR_WEIGHT = 0.1
_SHARPNESS = 12.0


def mean_lines(features: Tensor, members: Tensor) -> Tensor:
    """(k, d): the principal axis of each group, for `features` (n, d) and `members` (k, n)."""
    own = [features[member > 0] for member in members]
    return torch.linalg.eigh(torch.stack([each.T @ each for each in own])).eigenvectors[..., -1]


def entity_losses(
    features: Tensor, entities: Tensor, overlap: Tensor | None = None
) -> dict[str, Tensor]:
    """For one image's unit `features` (h, w, d) and `entities` (h, w).

    Entities count from 1. A pixel of 0 is in none of them: it is pushed away from each, but drawn
    to nothing, since such pixels need not be one thing. A negative pixel takes no part.
    The logits `overlap` (h, w) learn the IoU that clustering would reach for each pixel's entity.
    """
    numbers = entities[entities > 0].unique()
    if not len(numbers):
        return {}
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
    neighbours = near * (entities.flatten() > 0)
    pushed = mean(alignment, neighbours) + _UNANNOTATED_WEIGHT * mean(alignment, near)
    losses = {
        "attraction": mean(1 - alignment, inside),
        "repulsion": pushed + _FAR_WEIGHT * mean(alignment, outside),
        "segmentation": (1 - 2 * hits / (hits + spill + inside.sum(1))).mean(),
    }
    if overlap is not None:
        reached = alignment.detach() > CLOSENESS**2
        # The ring holds only about half of a neighbour that is merged in.
        union = inside.sum(1) + 2 * (reached * neighbours).sum(1)
        own = reached * inside
        wanted = (own.sum(1) / union) @ own
        errors = F.binary_cross_entropy_with_logits(overlap.flatten(), wanted, reduction="none")
        losses["overlap"] = mean(errors, inside)
    return losses


def centre_loss(centres: Tensor, places: Tensor, entities: Tensor) -> Tensor:
    """How far the pixels' `centres` (h, w, 2) lie from their entity's centroid, in its radii."""
    inside = entities > 0
    _, owner, areas = entities[inside].unique(return_inverse=True, return_counts=True)
    centroids = places.new_zeros(len(areas), 2).index_add_(0, owner, places[inside])
    errors = (centres[inside] - (centroids / areas[:, None])[owner]).norm(dim=1)
    radii = (areas / torch.pi).sqrt() + 1
    return (errors / (radii * areas)[owner]).sum() / max(1, len(areas))
