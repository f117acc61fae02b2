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
    score = sos_ray.score(*files, known="voc")
    assert (score["per_image"], score["precision"], score["recall"]) == (4, 25, 50)
    assert score["f1"] == pytest.approx(100 / 3)


def test_intervals_hold_the_figure_and_narrow_with_more_images():
    counts = np.array([[4, 4, 0], [4, 4, 4]] * 10)
    low, high = intervals(counts, 300)["f1_interval"]
    assert low < totals(counts)["f1"] < high
    assert np.ptp(intervals(np.tile(counts, (16, 1)), 300)["f1_interval"]) < (high - low) / 2
