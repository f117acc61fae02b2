"""Numbers that describe a mask as an object or not. None depends on a class or an annotation."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sos_ray import masks
from sos_ray.labeling.candidates import Candidates
from sos_ray.labeling.priors.dinov2 import Patches
from sos_ray.labeling.ranking.ranker import APPEARANCE

_AGREEING = 0.7  # IoU
_CONTAINED = 0.8  # share of the area
_TINY = 1e-6

Columns = dict[str, np.ndarray]


def pixels_at(points: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The rows and the columns of `Prompts.points`."""
    return (points[:, ::-1] * shape).astype(int).clip(0, np.array(shape) - 1).T


def describe(found: Candidates, kept: list[int], points: np.ndarray, patches: Patches) -> Columns:
    """Each feature, by name, of the candidates `kept`."""
    rles = [found.coarse[index] for index in kept]
    inside = np.stack([masks.decode(rle) for rle in rles])
    cover = _cover(inside, patches)
    columns = _agreement(found, kept, inside[:, *pixels_at(points, found.shape)] > 0)
    columns |= _outline(rles, inside)
    appearance = _appearance(cover, patches)
    assert slice(len(columns), len(columns) + len(appearance)) == APPEARANCE
    return columns | appearance | _family(rles, np.array(found.scores)[kept], cover, patches)


def _agreement(found: Candidates, kept: list[int], prompted: np.ndarray) -> Columns:
    """An object is what SAM answers to any point in it. `prompted` is (masks, prompts)."""
    scores, (prompt, which) = np.array(found.scores), np.divmod(found.slots, 3)
    areas = masks.areas(found.coarse)
    agrees = masks.iou([found.coarse[index] for index in kept], found.coarse) >= _AGREEING
    agrees[np.arange(len(kept)), kept] = True
    of_prompt = prompt[:, None] == np.arange(prompted.shape[1])
    votes = agrees.astype(np.float32) @ of_prompt
    asked = (prompted | (votes > 0)).sum(1)

    def share_where_first(by: np.ndarray) -> np.ndarray:
        first = by == (of_prompt * by[:, None]).max(0)[prompt]
        return agrees[:, first].sum(1) / asked

    return {
        "score": scores[kept],
        "stability": np.array(found.stability)[kept],
        "agreeing_score": agrees @ scores / agrees.sum(1),
        "prompts": np.log(asked),
        "votes": np.log(agrees.sum(1)),
        "voting_share": (votes > 0).sum(1) / asked,
        "votes_per_prompt": agrees.sum(1) / asked,
        "best_share": share_where_first(scores),
        "largest_share": share_where_first(areas),
        **{f"slot_{n}_share": agrees[:, which == n].sum(1) / asked for n in range(3)},
    }


def _outline(rles: list[masks.Rle], inside: np.ndarray) -> Columns:
    height, width = inside.shape[1:]
    area, (x, y, w, h) = masks.areas(rles).clip(1), masks.boxes(rles).T
    w, h = w.clip(1), h.clip(1)
    pieces, hull, length = np.ones((3, len(rles)))
    for index, mask in enumerate(inside):
        if contours := cv2.findContours(mask.T, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
            pieces[index] = len(contours)
            length[index] += sum(cv2.arcLength(contour, True) for contour in contours)
            around = cv2.convexHull(np.concatenate(contours))
            hull[index] += cv2.contourArea(around) + cv2.arcLength(around, True) / 2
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


def _cover(inside: np.ndarray, patches: Patches) -> Tensor:
    """(masks, rows, columns): the share of each patch that each mask covers."""
    pixels = torch.from_numpy(inside).to(patches.features.device).float()
    return F.adaptive_avg_pool2d(pixels, (len(patches.features), patches.features.shape[1]))


def _mean(weights: Tensor, values: Tensor) -> Tensor:
    weights = weights.flatten(1)
    return weights @ values / weights.sum(1, keepdim=True).clamp_min(_TINY)


def _appearance(cover: Tensor, patches: Patches) -> Columns:
    """How DINOv2 sees the mask, against the ring of patches around it and against the image."""
    features = patches.features.flatten(0, 1)
    ring = F.max_pool2d((cover > 0.3 * cover.amax((1, 2), True)).float(), 5, 1, 2) * (cover < 0.05)
    own, around = _mean(cover**2, features), _mean(ring, features)
    look = F.normalize(own, dim=1)
    frame = torch.ones_like(cover[:1])
    frame[:, 1:-1, 1:-1] = 0
    alike = look @ features.T
    near = (alike / 0.1).softmax(1)
    heads = patches.attention.flatten(1)
    heads = heads / heads.mean(1, keepdim=True)
    maps = torch.stack([heads.amax(0), heads.mean(0), heads.amin(0), patches.rarity.flatten()], 1)
    inner, outer = ((_mean(where, maps) + _TINY**0.5).log() for where in (cover, ring))
    columns = {
        "coherence": own.norm(dim=1),
        "ring_coherence": around.norm(dim=1),
        "like_ring": F.cosine_similarity(own, around),
        "most_like_ring": (alike * ring.flatten(1)).topk(min(3, len(features))).values.mean(1),
        "like_frame": F.cosine_similarity(own, _mean(frame, features)),
        "like_image": alike.mean(1),
        "like_summary": look @ patches.summary,
        "like_inside": (near * cover.flatten(1)).sum(1),
        "like_in_ring": (near * ring.flatten(1)).sum(1),
        "peak_attention": (heads.amax(0) * cover.flatten(1)).amax(1).add(_TINY**0.5).log(),
    }
    for index, name in enumerate(("most_attention", "attention", "least_attention", "rarity")):
        columns |= {name: inner[:, index], f"{name}_over_ring": (inner - outer)[:, index]}
    return {name: values.cpu().numpy() for name, values in columns.items()}


def _family(rles: list[masks.Rle], scores: np.ndarray, cover: Tensor, patches: Patches) -> Columns:
    """The masks that hold this one, and those that it holds. A part looks like its whole."""
    area = masks.areas(rles).clip(1)
    shared = masks.intersections(masks.iou(rles, rles), area, area)
    within = (shared >= _CONTAINED * area[:, None]) & (area > area[:, None])
    held = within.any(1)
    parent = np.where(within, area, np.inf).argmin(1)
    sums = (cover.flatten(1) @ patches.features.flatten(0, 1)).cpu().numpy()
    products = sums @ sums.T
    lengths = np.diag(products)
    # The cosine between a mask and the rest of another, from the sums over their patches.
    rest = np.sqrt(
        (lengths[:, None] - 2 * products + lengths).clip(_TINY) * lengths[:, None] + _TINY
    )
    alike = (products - lengths[:, None]) / rest * within
    each = np.arange(len(rles))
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
