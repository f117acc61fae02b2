import numpy as np
import pytest
from hypothesis import given
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import sos_ray
from tests.support.tools import (
    SEEDS,
    annotation,
    box,
    cli,
    dataset,
    load,
    random_boxes,
    save,
    shared,
)


def test_the_published_evaluators_figures():
    folder = shared("evaluation")
    checked = 0
    for name, cases in load(folder / "expected.json").items():
        for case, figures in cases.items():
            settings = dict(words.split() for words in case.split(", "))
            files = folder / f"{name}-results.json", folder / f"{name}-truth.json"
            found = sos_ray.evaluate(*files, **settings)
            assert {key: found[key] for key in figures} == pytest.approx(figures, abs=0.01)
            checked += len(figures)
    assert checked == 18


@given(SEEDS)
def test_with_nothing_known_it_is_pycocotools(tmp_path_factory, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("case")
    objects = [
        annotation(n, rle, int(rng.integers(1, 4)), iscrowd=int(n > 1 and rng.random() < 0.2))
        | {"area": float(rng.choice([100, 3000, 20000]))}
        for n, rle in enumerate(random_boxes(rng, 12), 1)
    ]
    results = [
        {"image_id": int(rng.integers(1, 4)), "category_id": 1, "segmentation": rle}
        | {"score": int(rng.integers(9)) / 10}
        for rle in random_boxes(rng, int(rng.choice([20, 400])))
    ]
    truth = save(folder / "truth.json", dataset(objects, ["a.png", "b.png", "c.png"]))
    ours = sos_ray.evaluate(save(folder / "results.json", results), truth)
    reference = COCOeval(COCO(truth), COCO(truth).loadRes(results), "segm")
    reference.params.useCats = 0
    reference.evaluate(), reference.accumulate(), reference.summarize()
    keys = ["ap", "ap50", "ap75", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"]
    figures = [-100 if ours[key] is None else ours[key] for key in keys]
    assert figures == pytest.approx(100 * reference.stats[[0, 1, 2, 7, 8, 9, 10, 11]])


def test_empty_results_and_an_unknown_image(tmp_path):
    truth = save(tmp_path / "truth.json", dataset([annotation(1, box(1, 1, 9, 9))]))
    metrics = sos_ray.evaluate(save(tmp_path / "results.json", []), truth)
    assert (metrics["ap"], metrics["ar100"], metrics["f1"]) == (0, 0, 0)
    stray = [{"image_id": 77, "score": 1, "segmentation": box(1, 1, 9, 9)}]
    done = cli("evaluate", save(tmp_path / "results.json", stray), "--truth", truth)
    assert done.exit_code == 2 and "image 77" in done.stderr


@pytest.mark.parametrize("size", [[48.0, 64.0], ["48", "64"]])
def test_a_masks_size_may_be_written_in_other_ways(size, tmp_path):
    truth = save(tmp_path / "truth.json", dataset([annotation(1, box(1, 1, 9, 9))]))
    found = [{"image_id": 1, "score": 1, "segmentation": box(1, 1, 9, 9) | {"size": size}}]
    assert sos_ray.evaluate(save(tmp_path / "results.json", found), truth)["ar100"] == 100
