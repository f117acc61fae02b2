"""Ranking in `merge`, on made-up features: the first one tells objects from the rest."""

import numpy as np
import pytest

import sos_ray
from sos_ray.labeling.ranking.ranker import Ranker
from tests.support.tools import ROOT, annotation, box, dataset, load, make_pool, make_run, save

SHIPPED = Ranker.shipped({"sam": "vit-h"})
CELLS = [box(8 * x, 8 * y, 6, 6) for y in range(5) for x in range(8)]
NAMES = [f"{n:03d}.png" for n in range(30)]
KNOWN, UNKNOWN = range(8), range(8, 11)


def made_up_run(folder, names=NAMES):
    rng, found = np.random.default_rng(0), {}
    for name in names:
        features = rng.normal(size=(len(CELLS), len(SHIPPED.weights)))
        features[:11, 0] += 8
        found[name] = [
            rle | {"features": list(row)} for rle, row in zip(CELLS, features, strict=True)
        ]
    return make_run(folder / "run", make_pool(folder / "pool", names), found, preset="ranked")


def originals(file, cells, images=30):
    pairs = [(image, cell) for image in range(1, images + 1) for cell in cells]
    objects = [
        annotation(n, CELLS[cell], image, 1 if cell in KNOWN else 2)
        for n, (image, cell) in enumerate(pairs, 1)
    ]
    return save(file, dataset(objects, NAMES))


def pseudo(run, annotations, **values):
    summary = sos_ray.merge(run, run.parent / "out.json", annotations, **values)
    found = [item for item in load(summary["file"])["annotations"] if item.get("pseudo")]
    return summary["ranker"], [(a["image_id"], a["segmentation"], a["score"]) for a in found]


def test_it_fits_known_objects_and_finds_unknown_ones(tmp_path):
    truth = originals(tmp_path / "all.json", [*KNOWN, *UNKNOWN])
    assert pseudo(made_up_run(tmp_path), truth, known="voc")[0] == "fitted"
    score = sos_ray.score(tmp_path / "out.json", truth, known="voc")
    assert score["precision"] > 90 and score["recall"] > 30


def test_unknown_annotations_do_not_leak(tmp_path):
    full = originals(tmp_path / "all.json", [*KNOWN, *UNKNOWN])
    run = made_up_run(tmp_path / "a")
    pseudo(run, full)  # leaves a ranker that has seen every class
    pruned = originals(tmp_path / "known.json", KNOWN)
    expected = pseudo(made_up_run(tmp_path / "b"), pruned, known="voc")
    assert expected[1] and pseudo(run, full, known="voc") == pseudo(run, pruned) == expected


def test_labels_stay_until_a_refit(tmp_path):
    run, few = made_up_run(tmp_path), originals(tmp_path / "few.json", KNOWN, images=3)
    origin, before = pseudo(run, few)
    many = originals(tmp_path / "many.json", KNOWN, images=28)
    later = pseudo(run, many)
    assert origin == later[0] == "shipped"
    assert [a for a in later[1] if a[0] > 28] == [a for a in before if a[0] > 28] != []
    assert pseudo(run, many, refit=True)[0] == pseudo(run, many)[0] == "fitted"


def test_look_alikes_are_kept_and_scenery_is_not(tmp_path):
    alike = {"features": SHIPPED.usual}
    cells, sky = CELLS[17:22], box(0, 0, 64, 12)
    found = {"a.png": [rle | alike for rle in [sky, *cells]]}
    run = make_run(tmp_path / "run", make_pool(tmp_path / "pool", found), found, preset="ranked")
    assert [rle for _, rle, _ in pseudo(run, None)[1]] == cells


@pytest.mark.parametrize(("deviations", "kept"), [(0, range(3)), (3, range(3, 12))])
def test_sams_score_decides_on_an_image_of_another_kind(deviations, kept, tmp_path):
    usual = np.array(SHIPPED.usual) + deviations * np.array(SHIPPED.usual_spreads)
    liked = 2 * np.sign(SHIPPED.weights) * SHIPPED.spreads
    cells = CELLS[9:15] + CELLS[17:23]
    stored = [
        cell | {"score": 0.7, "features": list(usual + liked)}
        if n < 3
        else cell | {"score": 0.97, "features": list(usual - liked / 3)}
        for n, cell in enumerate(cells)
    ]
    pool = make_pool(tmp_path / "pool", ["a.png"])
    run = make_run(tmp_path / "run", pool, {"a.png": stored}, preset="ranked")
    assert [rle for _, rle, _ in pseudo(run, None)[1]] == [cells[n] for n in kept]


@pytest.mark.parametrize("file", sorted(ROOT.glob("sos_ray/labeling/ranking/*.*")), ids=str)
def test_ranking_knows_no_class_name(file):
    from sos_ray.formats.classes import VOC

    assert not set(VOC) & set(file.read_text().replace('"', " ").split()) - {"train"}
