from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sos_ray import masks
from sos_ray.curation import choice
from sos_ray.formats import coco
from sos_ray.proposals import selection
from sos_ray.proposals.sampling import Draws, sample_points
from sos_ray.table import MaskTable
from tests.support.tools import SEEDS, annotation, box, dataset, random_boxes, save

LIMITS = st.sampled_from([0, 0.2, 0.5, 0.95])


def iou(a, b):
    a, b = masks.decode(a), masks.decode(b)
    return (a & b).sum() / max(1, (a | b).sum())


@given(SEEDS, LIMITS)
def test_near_duplicates_go_as_in_a_naive_version(seed, limit):
    rng, dropped = np.random.default_rng(seed), Counter()
    # Boxes around a few centres, so that chains of near-duplicates are common.
    corners = rng.integers(0, 25, (3, 4))[rng.integers(0, 3, 40)] + rng.integers(0, 5, (40, 4))
    rles = [box(x, y, 1 + width, 1 + height) for x, y, width, height in corners.tolist()]
    rles.append(masks.encode(np.zeros((48, 64))))
    scores, naive = rng.random(len(rles)), []
    for index in np.argsort(-scores):
        if index < 40 and all(iou(rles[index], rles[other]) <= limit for other in naive):
            naive.append(index)
    pixels = np.array([masks.decode(rle).ravel() for rle in rles], float)
    shared = pixels @ pixels.T
    listed = selection.shortlist(scores, shared, limit)
    kept = selection.distinct([rles[n] for n in listed], limit, dropped, shared[listed][:, listed])
    assert listed[kept].tolist() == naive
    assert dropped.total() == len(listed) - len(naive)


@given(SEEDS, LIMITS, st.integers(0, 12))
def test_originals_and_the_cap_apply_as_in_a_naive_version(tmp_path_factory, seed, limit, cap):
    rng, dropped = np.random.default_rng(seed), Counter()
    rles, others = random_boxes(rng, 15), random_boxes(rng, 3)
    content = dataset([annotation(n, rle, iscrowd=n % 2) for n, rle in enumerate(others)])
    originals = coco.read(save(tmp_path_factory.mktemp("case") / "a.json", content)).annotations
    found = MaskTable.of("a.png", (64, 48), "sam", rles, np.ones(15))
    naive = [n for n, rle in enumerate(rles) if all(iou(rle, o) <= limit for o in others)][:cap]
    assert choice.novel(found, originals, limit, cap, dropped) == naive
    assert dropped.total() == 15 - len(naive)


@given(SEEDS, st.integers(0, 12))
def test_points_keep_their_distance_and_stop_when_no_mass_is_left(seed, spacing):
    rng = np.random.default_rng(seed)
    prior = rng.random((30, 40)) * (rng.random((30, 40)) < 0.1)
    x, y = (sample_points(prior, 1200, spacing, Draws(seed)) * (40, 30)).astype(int).T
    apart = np.maximum(abs(x - x[:, None]), abs(y - y[:, None])) + np.eye(len(x)) * 99
    assert (prior[y, x] > 0).all() and apart.min() > spacing
    rows, columns = np.nonzero(prior)
    assert (np.maximum(abs(x - columns[:, None]), abs(y - rows[:, None])).min(1) <= spacing).all()


def test_points_follow_the_prior():
    draws, prior = Draws(0), np.array([[1.0, 3.0]])
    assert (
        abs(np.mean([sample_points(prior, 1, 0, draws)[0, 0] > 0.5 for _ in range(2000)]) - 0.75)
        < 0.03
    )


@given(SEEDS, st.integers(0, 40))
def test_drawing_ahead_changes_no_number(seed, ahead):
    draws, plain = Draws(seed, ahead), np.random.default_rng(seed)
    for count in 7, 0, 12, 15:
        assert np.array_equal(draws.take(count), plain.standard_exponential(count, np.float32))
