import numpy as np
import pytest

import sos_ray
from sos_ray.evaluation.pseudo import intervals, totals
from tests.support.tools import annotation, box, dataset, save


def test_matches_are_one_to_one_with_unknown_single_objects(tmp_path):
    person, cup, crowd, missed = (box(16 * n, 0, 12, 12) for n in range(4))
    truth = [annotation(1, person), annotation(2, cup, category=2)]
    truth += [annotation(3, crowd, category=2, iscrowd=1), annotation(4, missed, category=2)]
    found = [annotation(n, rle, pseudo=True) for n, rle in enumerate([person, cup, cup, crowd], 1)]
    files = save(tmp_path / "a.json", dataset(found)), save(tmp_path / "b.json", dataset(truth))
    score = sos_ray.score(*files, known="voc", by_class=False)
    assert (score["per_image"], score["precision"], score["recall"]) == (4, 25, 50)
    assert score["f1"] == pytest.approx(100 / 3)


def test_intervals_hold_the_figure_and_narrow_with_more_images():
    counts = np.array([[4, 4, 0], [4, 4, 4]] * 10)
    low, high = intervals(counts, 300)["f1_interval"]
    assert low < totals(counts)["f1"] < high
    assert np.ptp(intervals(np.tile(counts, (16, 1)), 300)["f1_interval"]) < (high - low) / 2


def test_a_named_annotation_needs_the_right_class_and_an_unnamed_one_takes_any(tmp_path):
    shapes = [box(16 * n, 0, 12, 12) for n in range(4)]
    truth = [annotation(n, shapes[n], category=c) for n, c in enumerate([1, 2, 2, 2])]
    found = [annotation(n, shapes[n], 1, c, pseudo=True) for n, c in enumerate([2, 2, 1, 3])]
    merged = dataset(found, categories=("Cup", "person", "pseudo object"))
    files = save(tmp_path / "a.json", merged), save(tmp_path / "b.json", dataset(truth))
    score = sos_ray.score(*files)
    assert (score["matches"], score["f1"]) == (3, 75)
    assert {name: (c["precision"], c["objects"]) for name, c in score["classes"].items()} == {
        "cup": (100, 3),
        "person": (50, 1),
    }
    assert sos_ray.score(*files, by_class=False)["f1"] == 100
