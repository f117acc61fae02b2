import numpy as np
import pytest
from hypothesis import given
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import sos_ray
from tests.support.tools import SEEDS, annotation, box, cli, dataset, random_boxes, save

NAMES = "cup", "fork", "plate", "unseen"
STATS = "ap ap50 ap75 ap_small ap_medium ap_large ar1 ar10 ar100 ar_small ar_medium ar_large"


@given(SEEDS)
def test_it_is_pycocotools(tmp_path_factory, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("case")
    objects = [
        annotation(n, rle, *rng.integers(1, 4, 2).tolist())
        | {"iscrowd": int(n > 1 and rng.random() < 0.2)}
        | {"area": float(rng.choice([100, 3000, 20000]))}
        for n, rle in enumerate(random_boxes(rng, 20), 1)
    ]
    results = [
        {"image_id": int(rng.integers(1, 4)), "segmentation": rle}
        | {"category_id": int(rng.choice(4, p=[0.7, 0.1, 0.1, 0.1])) + 1}
        | {"score": int(rng.integers(9)) / 10}
        for rle in random_boxes(rng, int(rng.choice([30, 500])))
    ]
    content = dataset(objects, ["a.png", "b.png", "c.png"], categories=NAMES)
    truth = save(folder / "truth.json", content)
    ours = sos_ray.evaluate(save(folder / "results.json", results), truth, classes=True)
    reference = COCOeval(COCO(truth), COCO(truth).loadRes(results), "segm")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    figures = [-100 if ours[key] is None else ours[key] for key in STATS.split()]
    assert figures == pytest.approx(100 * reference.stats)
    each = 100 * reference.eval["precision"][..., 0, -1].mean((0, 1))
    assert {name: row["ap"] for name, row in ours["classes"].items()} == pytest.approx(
        {name: ap for name, ap in zip(NAMES, each, strict=True) if ap >= 0}
    )


@pytest.fixture
def truth(tmp_path):
    objects = [annotation(1, box(1, 1, 9, 9), category=2)]
    return save(tmp_path / "truth.json", dataset(objects))


def result(**more):
    return {"image_id": 1, "file_name": "a.png", "score": 1, "segmentation": box(1, 1, 9, 9)} | more


def test_a_name_counts_for_more_than_an_id(truth, tmp_path):
    results = save(tmp_path / "r.json", [result(category_id=1, category_name=" Cup")])
    assert sos_ray.evaluate(results, truth, classes=True)["ap"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"category_id": 1}, "a model without classes"),
        ({}, "no `category_id`"),
        ({"category_id": 1, "category_name": "date"}, "none of the classes"),
    ],
)
def test_results_that_cannot_be_judged_by_class(fields, cause, truth, tmp_path):
    results = save(tmp_path / "r.json", [result(**fields)])
    done = cli("evaluate", results, "--truth", truth, "--classes")
    assert done.exit_code == 2 and cause in done.stderr
