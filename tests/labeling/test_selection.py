from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sos_ray import masks
from sos_ray.formats import coco
from sos_ray.formats.stored import StoredMasks
from sos_ray.labeling import choice, selection
from sos_ray.labeling.sampling import sample_points
from tests.support.tools import SEEDS, annotation, dataset, random_boxes, save

LIMITS = st.sampled_from([0, 0.2, 0.5, 0.95])


def iou(a, b):
    a, b = masks.decode(a), masks.decode(b)
    return (a & b).sum() / max(1, (a | b).sum())


@given(SEEDS, LIMITS)
def test_near_duplicates_go_as_in_a_naive_version(seed, limit):
    rng, dropped = np.random.default_rng(seed), Counter()
    rles = [*random_boxes(rng, 20), masks.encode(np.zeros((48, 64)))]
    scores, naive = rng.random(len(rles)), []
    for index in np.argsort(-scores):
        if index < 20 and all(iou(rles[index], rles[other]) <= limit for other in naive):
            naive.append(index)
    assert list(selection.distinct(scores, rles, rles.__getitem__, limit, dropped)) == naive
    assert dropped.total() == len(rles) - len(naive)


@given(SEEDS, LIMITS, st.integers(0, 12))
def test_originals_and_the_cap_apply_as_in_a_naive_version(tmp_path_factory, seed, limit, cap):
    rng, dropped = np.random.default_rng(seed), Counter()
    rles, others = random_boxes(rng, 15), random_boxes(rng, 3)
    content = dataset([annotation(n, rle, iscrowd=n % 2) for n, rle in enumerate(others)])
    originals = coco.read(save(tmp_path_factory.mktemp("case") / "a.json", content)).annotations
    counts = [rle["counts"] for rle in rles]
    found = StoredMasks((64, 48), counts, np.ones(15), masks.areas(rles), masks.boxes(rles))
    naive = [n for n, rle in enumerate(rles) if all(iou(rle, o) <= limit for o in others)][:cap]
    assert choice.novel(found, originals, limit, cap, dropped) == naive
    assert dropped.total() == 15 - len(naive)


@given(SEEDS, st.integers(0, 12))
def test_points_keep_their_distance_and_stop_when_no_mass_is_left(seed, spacing):
    rng = np.random.default_rng(seed)
    prior = rng.random((30, 40)) * (rng.random((30, 40)) < 0.1)
    x, y = (sample_points(prior, 1200, spacing, rng) * (40, 30)).astype(int).T
    apart = np.maximum(abs(x - x[:, None]), abs(y - y[:, None])) + np.eye(len(x)) * 99
    assert (prior[y, x] > 0).all() and apart.min() > spacing
    rows, columns = np.nonzero(prior)
    assert (np.maximum(abs(x - columns[:, None]), abs(y - rows[:, None])).min(1) <= spacing).all()


def test_points_follow_the_prior():
    rng, prior = np.random.default_rng(0), np.array([[1.0, 3.0]])
    assert (
        abs(np.mean([sample_points(prior, 1, 0, rng)[0, 0] > 0.5 for _ in range(2000)]) - 0.75)
        < 0.03
    )
