"""An editor's corrections become verdicts, which `merge` obeys and learns from."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings

import sos_ray
from sos_ray import masks
from sos_ray.config import TrainSettings
from sos_ray.formats import coco
from sos_ray.stages.training_data import TrainingData
from sos_ray.storage import Location
from tests.support.orchard import CLASSES, SIZE, Orchard, scene
from tests.support.tools import SEEDS, box, cli, contents, load, make_run, save

EVERYTHING = {"max_per_image": 100}


@pytest.fixture
def orchard(tmp_path):
    return Orchard(tmp_path)


def exported(orchard, mine=None, **values):
    sos_ray.merge(orchard.run, orchard.folder / "merged.json", mine, **EVERYTHING | values)
    sos_ray.export(orchard.folder / "merged.json", orchard.folder / "before.json")
    return load(orchard.folder / "before.json")


def as_an_editor_saves(content):
    """With other ids, in another order, under other paths, and with none of our fields."""
    images = {each["id"]: n for n, each in enumerate(reversed(content["images"]))}
    classes = {each["id"]: n for n, each in enumerate(reversed(content["categories"]))}
    return {
        "images": [
            each | {"id": images[each["id"]], "file_name": f"images\\0a1b2c3d__{each['file_name']}"}
            for each in content["images"]
        ],
        "categories": [{"id": classes[c["id"]], "name": c["name"]} for c in content["categories"]],
        "annotations": [
            {"id": n, "image_id": images[a["image_id"]], "category_id": classes[a["category_id"]]}
            | {"segmentation": [[v + 0.004 for v in piece] for piece in a["segmentation"]]}
            | {"bbox": a["bbox"]}
            for n, a in enumerate(reversed(content["annotations"]))
        ],
    }


def corrected(orchard, content):
    after = save(orchard.folder / "after.json", as_an_editor_saves(content))
    return sos_ray.review(orchard.run, before=orchard.folder / "before.json", after=after)


def merged(orchard, mine=None, **values):
    """Each new annotation, by its image's name and its box."""
    sos_ray.merge(orchard.run, out := orchard.folder / "again.json", mine, **EVERYTHING | values)
    content = load(out)
    names = {each["id"]: each["file_name"] for each in content["images"]}
    titles = {each["id"]: each["name"] for each in content["categories"]}
    return {
        (names[a["image_id"]], *a["bbox"]): a | {"class": titles[a["category_id"]]}
        for a in content["annotations"]
        if "pseudo" in a
    }


def truth_of(orchard):
    return {
        (name, *masks.boxes([rle])[0].tolist()): CLASSES[kind]
        for name, objects in zip(orchard.names, orchard.objects, strict=True)
        for kind, rle in objects
    }


def keys(content):
    names = {each["id"]: each["file_name"] for each in content["images"]}
    return [(names[each["image_id"]], *each["bbox"]) for each in content["annotations"]]


def without_wrong_ones(orchard, content, images):
    truth, pairs = truth_of(orchard), zip(keys(content), content["annotations"], strict=True)
    kept = [each for key, each in pairs if key in truth or key[0] not in orchard.names[:images]]
    return content | {"annotations": kept}


def test_deleted_masks_stay_away_and_their_like_leaves_the_other_images(orchard):
    content = exported(orchard)
    assert sos_ray.score(orchard.folder / "merged.json", orchard.truth)["precision"] < 50
    summary = corrected(orchard, without_wrong_ones(orchard, content, 4))
    assert (summary["deleted"], summary["images_changed"], summary["added"]) == (4 * 24, 4, 0)
    again = merged(orchard)
    mistakes = again.keys() - truth_of(orchard).keys()
    assert again.keys() >= truth_of(orchard).keys() and len(mistakes) < 5
    assert not any(key[0] in orchard.names[:4] for key in mistakes)
    assert not any(coco.CONFIRMED in each for each in again.values())


@settings(max_examples=8)
@given(SEEDS)
def test_each_kind_of_edit_is_told_and_obeyed(tmp_path_factory, seed):
    orchard, rng = Orchard(tmp_path_factory.mktemp("edits"), 2), np.random.default_rng(seed)
    content, truth = exported(orchard), truth_of(orchard)
    whole = [
        a for key, a in zip(keys(content), content["annotations"], strict=True) if key in truth
    ]
    gone, renamed, reshaped = (whole[n] for n in rng.choice(len(whole), 3, replace=False))
    content["categories"].append({"id": 99, "name": "Feige, reif"})
    renamed["category_id"] = 99
    reshaped["bbox"][3] += 4
    reshaped["segmentation"] = masks.rectangle(reshaped["bbox"])
    new = {"image_id": gone["image_id"], "category_id": 99}
    drawn = new | {"bbox": [3, 30, 40, 8], "segmentation": masks.rectangle([3, 30, 40, 8])}
    boxed = new | {"bbox": [103, 70, 30, 8], "segmentation": []}
    edited = keys(content | {"annotations": [gone, renamed, reshaped, drawn, boxed]})
    content["annotations"] = [*(a for a in content["annotations"] if a is not gone), drawn, boxed]
    summary = corrected(orchard, content)
    assert [summary[key] for key in ("deleted", "renamed", "reshaped", "added")] == [1, 1, 1, 2]
    assert corrected(orchard, content)["stored"] is None

    again = merged(orchard)
    assert {key for key, each in again.items() if each.get(coco.CONFIRMED)} == set(edited[1:])
    assert edited[0] not in again and again[edited[1]]["class"] == "Feige, reif"
    assert [again[key]["pseudo"] for key in edited[1:]] == [True, True, False, False]
    assert again[edited[4]]["segmentation"] == []
    # As the annotation file, the merged file neither doubles a verdict nor finishes its image.
    shutil.copy(orchard.folder / "again.json", mine := orchard.folder / "mine.json")
    assert merged(orchard, mine).keys() == again.keys()


def test_names_from_an_editor_label_the_pool_without_any_annotation(orchard):
    content, truth = without_wrong_ones(orchard, exported(orchard), 2), truth_of(orchard)
    content["categories"] += [{"id": 10 + n, "name": name} for n, name in enumerate(CLASSES)]
    for key, each in zip(keys(content), content["annotations"], strict=True):
        if key[0] in orchard.names[:2]:
            each["category_id"] = 10 + CLASSES.index(truth[key])
    corrected(orchard, content)
    assert {k: v["class"] for k, v in merged(orchard, find="classes").items()} == truth
    both = merged(orchard, find="both")
    assert {k: v["class"] for k, v in both.items() if v["class"] in CLASSES} == truth

    def trains_classes(find):
        merged(orchard, find=find)
        file, folder = orchard.folder / "again.json", Location.of(orchard.pool)
        data = TrainingData.read(file, folder, TrainSettings())
        return data.has_named_pseudo_annotations()

    assert trains_classes("classes") and not trains_classes("objects")


def test_verdicts_add_to_annotations_and_leave_them_alone(orchard, caplog):
    mine = orchard.annotations(3, change=lambda every: [a for a in every if a["category_id"] < 3])
    content, truth = exported(orchard, mine, find="both"), truth_of(orchard)
    content["categories"].append({"id": 99, "name": "<PLUM>"})
    for key, each in zip(keys(content), content["annotations"], strict=True):
        if key[0] == "005.png" and truth.get(key) == "<plum>":
            each["category_id"] = 99
    del content["annotations"][0]
    assert corrected(orchard, content)["originals_changed"] == 1 and "your own" in caplog.text
    plums = {k for k, v in merged(orchard, mine, find="classes").items() if v["class"] == "<plum>"}
    assert plums == {key for key, name in truth.items() if name == "<plum>"}
    assert load(orchard.folder / "again.json")["annotations"][0] == load(mine)["annotations"][0]


def test_verdicts_outlive_labeling_that_gives_other_outlines(orchard):
    content = exported(orchard)
    content["categories"].append({"id": 99, "name": "fig"})
    largest = sorted(content["annotations"], key=lambda each: -each["area"])[:2]
    largest[1]["category_id"] = 99
    content["annotations"].remove(largest[0])
    corrected(orchard, content)
    gone, named = keys(content | {"annotations": largest})

    def taller(mask):
        x, y, width, height = masks.boxes([mask])[0]
        return mask | box(x, y, width, height + 1, SIZE)

    found = {name: [*map(taller, scene(n)[0])] for n, name in enumerate(orchard.names)}
    other = make_run(orchard.folder / "other", orchard.pool, found)
    shutil.copytree(orchard.run / "verdicts", other / "verdicts")
    orchard.run = other
    corners = [key[:3] for key in merged(orchard, min_objectness=0)]
    assert gone[:3] not in corners and corners.count(named[:3]) == 1
    assert merged(orchard)[named]["class"] == "fig"


def test_a_run_without_vectors_obeys_too(orchard):
    found = {"000.png": [box(0, 0, 20, 20, SIZE), box(50, 0, 20, 20, SIZE)]}
    orchard.run = make_run(orchard.folder / "plain", orchard.pool, found)
    content = exported(orchard)
    del content["annotations"][0]
    corrected(orchard, content)
    assert [*merged(orchard)] == [("000.png", 50, 0, 20, 20)]


def test_files_that_do_not_fit_store_nothing(orchard):
    content, before, stored = (
        exported(orchard),
        orchard.folder / "before.json",
        contents(orchard.run),
    )
    elsewhere = [each | {"file_name": f"other-{each['id']}.png"} for each in content["images"]]
    larger = [each | {"width": 400} for each in content["images"]]
    for first, second, cause in (
        (orchard.truth, content, "no pseudo annotation"),
        (before, content | {"annotations": []}, "has no mask"),
        (before, content | {"images": elsewhere}, "no image of"),
        (before, content | {"images": larger}, "400 x 120"),
    ):
        after = save(orchard.folder / "after.json", second)
        done = cli("review", orchard.run, "--before", first, "--after", after)
        assert done.exit_code == 2 and cause in done.stderr
    assert "go together" in cli("review", orchard.run, "--before", before).stderr
    assert contents(orchard.run) == stored


def test_an_image_that_the_editor_leaves_out_loses_nothing(orchard):
    content = exported(orchard)
    first = content["images"][0]
    own = [each for each in content["annotations"] if each["image_id"] == first["id"]]
    summary = corrected(orchard, content | {"images": [first], "annotations": own[1:]})
    assert (summary["images"], summary["deleted"]) == (1, 1)
