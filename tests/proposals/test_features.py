"""Each named feature's value on a fixed picture. Rankers rely on them never changing."""

import numpy as np
import pytest
import torch
from hypothesis import given
from torch.nn import functional as F

from sos_ray import masks
from sos_ray.proposals.appearance import cover, with_appearance
from sos_ray.proposals.candidates import Candidates
from sos_ray.proposals.features import Answers, describe, measure
from sos_ray.proposals.priors.dinov2 import Patches
from sos_ray.store.features import NAMES
from sos_ray.table import MaskTable
from tests.support.tools import SEEDS, box, picture

# For a whole, and for one of its parts.
PINNED = {
    "score": (0.8000, 0.8100),
    "stability": (0.6648, 0.6659),
    "agreeing_score": (0.8580, 0.8267),
    "prompts": (1.9459, 1.3863),
    "votes": (1.6094, 1.0986),
    "voting_share": (0.5714, 0.7500),
    "votes_per_prompt": (0.7143, 0.7500),
    "best_share": (0.2857, 0.5000),
    "largest_share": (0.4286, 0.2500),
    "slot_0_share": (0.1429, 0.5000),
    "slot_1_share": (0.2857, 0.2500),
    "slot_2_share": (0.2857, 0.0000),
    "area": (-1.0426, -1.9365),
    "fill": (0.8131, 0.8390),
    "elongation": (0.0274, 0.7239),
    "borders": (1.0000, 0.0000),
    "border_share": (0.1167, 0.0000),
    "off_centre": (0.1941, 0.3263),
    "pieces": (0.6931, 0.0000),
    "solidity": (0.9621, 0.9871),
    "roughness": (1.4879, 1.4032),
    "coherence": (0.8078, 0.7979),
    "ring_coherence": (0.8505, 0.8175),
    "like_ring": (0.9250, 0.9679),
    "most_like_ring": (0.9566, 0.9736),
    "like_frame": (0.9515, 0.9377),
    "like_image": (0.7667, 0.7545),
    "like_summary": (0.2158, 0.2390),
    "like_inside": (0.4378, 0.2058),
    "like_in_ring": (0.2439, 0.2431),
    "peak_attention": (0.4296, 0.3709),
    "most_attention": (0.1837, 0.1718),
    "most_attention_over_ring": (-0.1528, -0.1057),
    "attention": (-0.0726, -0.0789),
    "attention_over_ring": (-0.1674, -0.1109),
    "least_attention": (-0.3665, -0.3510),
    "least_attention_over_ring": (-0.1560, -0.0728),
    "rarity": (-3.3906, -3.2750),
    "rarity_over_ring": (0.4168, 0.2035),
    "wholes": (1.0986, 1.3863),
    "whole_score": (0.1900, 0.1800),
    "share_of_parent": (0.4923, 0.4090),
    "like_parent": (0.9212, 0.9786),
    "like_any_whole": (0.9630, 0.9786),
    "parts": (1.3863, 0.6931),
    "largest_part": (0.4090, 0.3431),
    "part_score": (0.0100, -0.0900),
    "unlike_parts": (0.9333, 0.9276),
}


def scene():
    """Masks, prompts and patches on `picture`, whose colours stand in for DINOv2's features."""
    y, x = np.indices((48, 64))
    whole = (np.hypot(x - 22, y - 17) < 19) & (np.hypot(x - 30, y - 25) > 3)
    shapes = [whole, whole & (x < 20) & (y > 2), whole & (x < 12) & (y > 9), y < 40, x > 50]
    shapes += [whole & (x > 5), whole & (y > 1), whole & (x < 19) & (y > 3), (x < 50) & (y < 44)]
    shapes += [whole & (x < 38), whole & (x < 20) & (y > 4), whole & (y < 33), whole & (x > 25)]
    scores = [0.8, 0.81, 0.72, 0.97, 0.88, 0.9, 0.86, 0.84, 0.99, 0.78, 0.83, 0.95, 0.75]
    slots = [2, 1, 0, 5, 6, 4, 9, 12, 14, 10, 15, 20, 18]
    logits = torch.from_numpy(np.array(shapes)) * 4.0 - 2
    for row in logits.flatten(1):  # every third pixel inside is barely so
        row[row.gt(0).nonzero()[::3]] = 0.5
    logits[0, -1, :3] = -0.5
    found = Candidates(None, None, (48, 64))
    found.add(logits, np.array(scores), np.array(slots), 0)
    points = [[10, 15], [25, 10], [60, 9], [30, 9], [15, 20], [12, 12], [33, 14], [18, 30]]
    colours = torch.from_numpy(np.array(picture(size=(16, 12)))).float() / 255
    features = F.normalize(torch.cat([colours - 0.4, colours.roll(1, 2) * colours], 2), dim=2)
    patches = Patches(colours.permute(2, 0, 1) + 0.05, features, features[3, 4])
    points, kept = np.array(points, np.float32) / (64, 48), np.array([0, 1, 2, 3, 4, 8, 12])
    answers = Answers(points, np.array(scores), np.array(slots), found.shared_areas())
    return answers, kept, measure(found.take(kept), patches)


def test_each_feature_has_its_value():
    values = dict(zip(NAMES, describe(*scene())[:2].T.tolist(), strict=True))
    assert values == {name: pytest.approx(pair, abs=2e-4) for name, pair in PINNED.items()}
    pairs = np.array(list(PINNED.values()))
    apart = np.abs(pairs[:, None] - pairs).max(2) + np.eye(len(pairs))
    assert apart.min() > 1e-3  # so swapping any two fails


@given(SEEDS)
def test_cover_is_the_mean_over_each_cell(seed):
    rng = np.random.default_rng(seed)
    height, width, rows, columns = rng.integers(1, 14, 4).tolist()
    mask = rng.random((height, width)) < rng.choice([0, 0.3, 0.9, 1])
    fine = mask.repeat(rows, 0).repeat(columns, 1).reshape(rows, height, columns, width)
    assert np.allclose(cover(masks.encode(mask), rows, columns), fine.mean((1, 3)))


def test_a_vector_is_384_bytes_and_points_where_its_patches_do():
    features = np.zeros((6, 8, 384), np.float32)
    features[:, :4, 0], features[:, 4:, 1] = 1, 1
    rles = [box(0, 0, 32, 48), box(50, 9, 1, 1), box(16, 0, 32, 8)]
    table = MaskTable.of("a", (64, 48), "sam", rles, [1, 1, 1])
    table = with_appearance(features, table)
    assert table.appearance[0].nbytes == 384
    assert np.allclose(table.directions[:, :2], [[1, 0], [0, 1], [0.5**0.5] * 2])
