"""Ranking in `merge`, on made-up features: the first one tells objects from the rest."""

import numpy as np
import pytest
from msgspec.structs import astuple

import sos_ray
from sos_ray.curation import contest
from sos_ray.curation.ranker import Ranker
from sos_ray.storage import Location
from tests.support.tools import annotation, box, dataset, load, make_pool, make_run, save, tables_of

SHIPPED = Ranker.shipped(sam2=False).features.values()
WEIGHTS, SPREADS, USUAL, USUAL_SPREADS, _ = np.array([astuple(term) for term in SHIPPED]).T
CELLS = [box(8 * x, 8 * y, 6, 6) for y in range(5) for x in range(8)]
NAMES = [f"{n:03d}.png" for n in range(30)]
KNOWN, UNKNOWN = range(8), range(8, 11)


def made_up_run(folder, names=NAMES, looks=None):
    rng, found = np.random.default_rng(0), {}
    for name in names:
        features = rng.normal(size=(len(CELLS), len(WEIGHTS)))
        features[:11, 0] += 8
        found[name] = [
            rle | {"features": list(row), "score": rng.uniform(0.85, 1)}
            for rle, row in zip(CELLS, features, strict=True)
        ]
        for mask, look in zip(found[name], looks or (), strict=False):
            mask["appearance"] = look + rng.integers(-3, 4, len(look))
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


def test_a_fit_learns_that_things_look_unlike_scenery_and_not_how_the_known_class_looks(tmp_path):
    thing, scenery, known, unknown = np.eye(4, 384)
    looks = [100 * thing + 30 * (known if cell in KNOWN else unknown) for cell in range(11)]
    run = made_up_run(tmp_path, looks=looks + [100 * scenery] * (len(CELLS) - 11))
    pseudo(run, originals(tmp_path / "mine.json", KNOWN))
    fitted = Ranker.read(Location.of(next(run.glob("rankers/*.json"))))
    assert fitted.origin == "fitted"
    trend = fitted.looks.trend
    assert (thing - scenery) @ trend > 10 * abs((known - unknown) @ trend) > 0


def test_unknown_annotations_do_not_leak(tmp_path):
    full = originals(tmp_path / "all.json", [*KNOWN, *UNKNOWN])
    run = made_up_run(tmp_path / "a")
    pseudo(run, full)  # leaves a ranker that has seen every class
    pruned = originals(tmp_path / "known.json", KNOWN)
    expected = pseudo(made_up_run(tmp_path / "b"), pruned, known="voc")
    assert expected[1] and pseudo(run, full, known="voc") == pseudo(run, pruned) == expected


def test_a_fit_happens_once_it_is_possible_and_then_stays_until_a_refit(tmp_path):
    run, few = made_up_run(tmp_path), originals(tmp_path / "few.json", KNOWN, images=3)
    summary = sos_ray.merge(run, tmp_path / "out.json", few, refit=True)
    assert summary["ranker"] == pseudo(run, few)[0] == "shipped"
    assert "17 more images" in summary["to_fit_a_ranker"]
    assert "176 more masks" in summary["to_fit_a_ranker"]

    def last_images(annotated, **values):
        origin, found = pseudo(run, originals(tmp_path / "many.json", KNOWN, annotated), **values)
        assert origin == "fitted"
        return [each for each in found if each[0] > 28]

    assert last_images(25) == last_images(28) != last_images(28, refit=True)


def test_a_fit_that_is_no_better_is_not_taken_nor_tried_again(tmp_path, monkeypatch):
    """The objects stand out just as the shipped ranker expects."""
    rng, found = np.random.default_rng(0), {}
    for name in NAMES:
        features = USUAL + SPREADS * rng.normal(size=(len(CELLS), len(WEIGHTS)))
        features[:11] += 1.5 * SPREADS * WEIGHTS / np.linalg.norm(WEIGHTS)
        found[name] = [rle | {"features": row} for rle, row in zip(CELLS, features, strict=True)]
    run = make_run(tmp_path / "run", make_pool(tmp_path / "pool", NAMES), found, preset="ranked")
    mine = originals(tmp_path / "mine.json", KNOWN)
    chosen = pseudo(run, mine)
    assert chosen == pseudo(run, mine, ranker="shipped") and chosen[0] == "shipped"
    monkeypatch.setattr(contest, "fit_wins", lambda *_: True)
    assert pseudo(run, mine) == chosen and pseudo(run, mine, refit=True)[0] == "fitted"


def test_the_papers_experiment_gets_the_ranker_that_has_seen_voc_alone(tmp_path):
    run, few = made_up_run(tmp_path), originals(tmp_path / "few.json", KNOWN, images=3)
    stored = set()
    save(run / "manifest.json", load(run / "manifest.json") | {"sam2": True})
    for known in "all", "VOC":
        pseudo(run, few, known=known)
        (file,) = set(run.glob("rankers/*.json")) - stored
        assert Ranker.read(Location.of(file)) == Ranker.shipped(True, voc=known == "VOC")
        stored.add(file)
    assert Ranker.shipped(True, voc=True) != Ranker.shipped(True)


def test_look_alikes_raise_a_mask_unless_the_vectors_are_another_models(tmp_path):
    rng = np.random.default_rng(0)
    vectors = rng.integers(-127, 128, (len(CELLS), 384))
    vectors[1:12] = vectors[0]
    usual = [term.usual for term in Ranker.shipped(True).features.values()]
    stored = [
        rle | {"features": usual, "appearance": v} for rle, v in zip(CELLS, vectors, strict=True)
    ]
    run = make_run(
        tmp_path / "run", make_pool(tmp_path / "pool", 1), {"000.png": stored}, preset="ranked"
    )
    found = tables_of(run)["000.png"]
    own, other = (Ranker.shipped(True, dinov2=each).objectness(found) for each in (None, "0" * 64))
    assert own[:12].mean() > own[12:].mean() + 0.05
    assert np.median(other[:12]) == pytest.approx(np.median(other[12:]))


def test_a_part_of_an_original_goes_and_another_thing_on_it_stays(tmp_path):
    car, other = np.eye(2, 384) * 127
    shapes = [box(4, 4, 50, 40), box(8, 30, 10, 10), box(30, 8, 10, 10)]
    stored = [
        rle | {"features": USUAL, "appearance": look}
        for rle, look in zip(shapes, (car, car, other), strict=True)
    ]
    pool, mine = make_pool(tmp_path / "pool", ["a.png"]), dataset([annotation(1, shapes[0])])
    run = make_run(tmp_path / "run", pool, {"a.png": stored}, preset="ranked")
    assert len(pseudo(run, None)[1]) == 3
    assert [rle for _, rle, _ in pseudo(run, save(tmp_path / "a.json", mine))[1]] == shapes[2:]


@pytest.mark.parametrize(("preset", "kept"), [("ranked", 40), ("authors", 10)])
def test_the_cap_is_the_papers_alone(preset, kept, tmp_path):
    found = {"000.png": [rle | {"features": USUAL} for rle in CELLS]}
    run = make_run(tmp_path / "run", make_pool(tmp_path / "pool", 1), found, preset=preset)
    assert len(pseudo(run, None, min_objectness=0)[1]) == kept


def test_pseudo_annotations_are_replaced_and_never_fitted_to(tmp_path):
    run, few = made_up_run(tmp_path), originals(tmp_path / "few.json", KNOWN, images=3)
    first = sos_ray.merge(run, tmp_path / "first.json", few)
    again = sos_ray.merge(run, tmp_path / "again.json", tmp_path / "first.json")
    assert (again["ranker"], again["pseudo_replaced"]) == ("shipped", first["pseudo"])
    assert first["pseudo"] > 200 and load(tmp_path / "again.json") == load(tmp_path / "first.json")

    content = load(tmp_path / "first.json")
    for item in content["annotations"]:
        item.pop("pseudo", None)  # as an editor does
    assert pseudo(run, save(tmp_path / "edited.json", content))[0] == "shipped"


def test_an_empty_scene_comes_back_empty(tmp_path):
    sky, floor, smudge = box(0, 0, 64, 20), box(0, 20, 64, 28), box(9, 9, 9, 9) | {"score": 0.6}
    found = {"a.png": [rle | {"features": USUAL} for rle in (sky, floor, smudge)]}
    run = make_run(tmp_path / "run", make_pool(tmp_path / "pool", found), found, preset="ranked")
    assert pseudo(run, None) == ("shipped", [])


def test_look_alikes_are_kept_and_scenery_is_not(tmp_path):
    alike = {"features": USUAL}
    cells, sky = CELLS[17:22], box(0, 0, 64, 12)
    found = {"a.png": [rle | alike for rle in [sky, *cells]]}
    run = make_run(tmp_path / "run", make_pool(tmp_path / "pool", found), found, preset="ranked")
    assert [rle for _, rle, _ in pseudo(run, None)[1]] == cells


@pytest.mark.parametrize(("deviations", "kept"), [(0, range(3)), (3, range(3, 12))])
def test_sams_score_decides_on_an_image_of_another_kind(deviations, kept, tmp_path):
    usual = np.array(USUAL) + deviations * np.array(USUAL_SPREADS)
    liked = 2 * np.sign(WEIGHTS) * SPREADS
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


@pytest.mark.parametrize("images", [3, 30], ids=["shipped", "fitted"])
def test_what_the_classes_are_called_changes_nothing(images, tmp_path):
    content = load(originals(tmp_path / "a.json", KNOWN, images))
    chosen = []
    for number, title in enumerate(["person", "cup", "xyzzy"]):
        content["categories"] = [{"id": 1, "name": title}]
        run = made_up_run(tmp_path / str(number))
        chosen.append(pseudo(run, save(tmp_path / "a.json", content)))
    assert chosen[0] == chosen[1] == chosen[2] and chosen[0][1]
