"""How DINOv2 sees masks: against the ring of patches around each, and against the whole image."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sos_ray.proposals.priors.dinov2 import Patches

EPSILON = 1e-6
_MAPS = "most_attention", "attention", "least_attention", "rarity"


def _mean(weights: Tensor, values: Tensor) -> Tensor:
    return weights @ values / weights.sum(1, keepdim=True).clamp_min(EPSILON)


def by_dinov2(inside: Tensor, patches: Patches) -> tuple[dict[str, Tensor], Tensor]:
    """Named features, each (masks,), and (masks, width) sums of the patches that each covers.

    `inside` is (masks, height, width) bool.
    """
    rows, columns, _ = patches.features.shape
    features = patches.features.flatten(0, 1)
    cover = F.adaptive_avg_pool2d(inside.float(), (rows, columns))
    ring = F.max_pool2d((cover > 0.3 * cover.amax((1, 2), True)).float(), 5, 1, 2) * (cover < 0.05)
    frame = F.pad(cover.new_zeros(1, max(0, rows - 2), max(0, columns - 2)), (1,) * 4, value=1)
    frame, cover, ring = frame[:, :rows, :columns].flatten(1), cover.flatten(1), ring.flatten(1)
    own, around = _mean(cover**2, features), _mean(ring, features)
    look = F.normalize(own, dim=1)
    alike = look @ features.T
    near = (alike / 0.1).softmax(1)
    heads = patches.attention.flatten(1)
    heads = heads / heads.mean(1, keepdim=True)
    least, most = heads.aminmax(dim=0)
    maps = torch.stack([most, heads.mean(0), least, patches.rarity.flatten()], 1)
    inner, outer = ((_mean(where, maps) + np.sqrt(EPSILON)).log() for where in (cover, ring))
    named = {
        "coherence": own.norm(dim=1),
        "ring_coherence": around.norm(dim=1),
        "like_ring": F.cosine_similarity(own, around),
        "most_like_ring": (alike * ring).topk(min(3, rows * columns)).values.mean(1),
        "like_frame": F.cosine_similarity(own, _mean(frame, features)),
        "like_image": alike.mean(1),
        "like_summary": look @ patches.summary,
        "like_inside": (near * cover).sum(1),
        "like_in_ring": (near * ring).sum(1),
        "peak_attention": (most * cover).amax(1).add(np.sqrt(EPSILON)).log(),
    }
    for name, within, over in zip(_MAPS, inner.unbind(1), (inner - outer).unbind(1), strict=True):
        named |= {name: within, f"{name}_over_ring": over}
    return named, cover @ features
