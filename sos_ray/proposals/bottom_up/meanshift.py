"""Mean shift on the projective sphere, where f and -f are one point."""

import torch
from torch import Tensor
from torch.nn import functional as F

from sos_ray.models.pixelnet.network import CLOSENESS

_SUPPORT = 4096  # features that stand for the density
_SEEDS = 128
_STEPS = 30
_ROUNDS = 4
_CHUNK = 1 << 15


def mean_shift(features: Tensor, closeness: float = CLOSENESS) -> tuple[Tensor, Tensor]:
    """Cluster unit `features` (n, d). Returns each one's mode, (n,), and the modes, (k, d).

    The kernel is flat, over all whose |cosine| exceeds `closeness`. Seeds climb on an even sample.
    Features that no mode reaches, such as a small object's, are sampled again in a later round.
    Memory beyond the result does not grow with n.
    """
    modes = features[:0]
    labels = torch.zeros(len(features), dtype=torch.int64, device=features.device)
    fit = features.new_full((len(features),), -1)
    sample = _spread(torch.arange(len(features), device=features.device), _SUPPORT)
    for _ in range(_ROUNDS):
        if not len(left := (fit <= closeness).nonzero()[:, 0]):
            break
        # With the rest in the sample, a cluster's fringe climbs to its mode, and makes no other.
        support = features[torch.cat([sample, _spread(left, _SUPPORT)]).unique()]
        new = _modes(features[_spread(left, _SEEDS)], support, modes, closeness)
        if not len(new):
            break
        for start in range(0, len(features), _CHUNK):
            part = slice(start, start + _CHUNK)
            best, index = (features[part] @ new.T).abs_().max(1)
            labels[part] = torch.where(best > fit[part], index + len(modes), labels[part])
            fit[part] = torch.maximum(best, fit[part])
        modes = torch.cat([modes, new])
    return labels, modes


def _spread(items: Tensor, most: int) -> Tensor:
    """Up to `most` of `items`, by golden-ratio steps, which no image's width resonates with."""
    if len(items) <= most:
        return items
    steps = torch.arange(most, dtype=torch.float64) * (5**0.5 - 1) / 2 % 1
    return items[(steps * len(items)).long().to(items.device)]


def _modes(seeds: Tensor, support: Tensor, known: Tensor, closeness: float) -> Tensor:
    """The modes that `seeds` reach, densest first, less those near a denser or a `known` one."""
    for _ in range(_STEPS):
        cosines = seeds @ support.T
        votes = F.hardshrink(cosines, closeness).sign_()
        moved, seeds = seeds, F.normalize(votes @ support, dim=1)
        if (moved * seeds).sum(1).min() > 1 - 1e-5:
            break
    seeds = seeds[votes.abs_().sum(1).argsort(descending=True, stable=True)]
    close = ((seeds @ torch.cat([known, seeds]).T).abs() > closeness).cpu().numpy()
    kept = list(range(len(known)))
    for index, row in enumerate(close):
        if not row[kept].any():
            kept.append(len(known) + index)
    return seeds[[index - len(known) for index in kept[len(known) :]]]
