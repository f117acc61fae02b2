"""`merge --find classes` and what follows it, on a made-up run."""

import shutil

import pytest
from hypothesis import given, settings
from pycocotools.coco import COCO

import sos_ray
from sos_ray.config import TrainSettings
from sos_ray.errors import InputError
from sos_ray.stages.training_data import TrainingData
from sos_ray.storage import Location
from tests.support.orchard import CLASSES, SIZE, Orchard, scene
from tests.support.tools import (
    SEEDS,
    box,
    cli,
    dataset,
    load,
    make_pool,
    make_run,
    pictures_of,
    save,
)


@pytest.fixture
def orchard(tmp_path):
    return Orchard(tmp_path)


def merged(orchard, mine, **values):
    """The summary, the pseudo annotations, and their score."""
    out = orchard.folder / "merged.json"
    summary = sos_ray.merge(orchard.run, out, mine, **{"find": "classes"} | values)
    pseudo = [each for each in load(out)["annotations"] if each.get("pseudo")]
    return summary, pseudo, sos_ray.score(out, orchard.truth)


def test_the_other_images_get_every_object_under_its_own_category(orchard):
    summary, pseudo, score = merged(orchard, mine := orchard.annotations(3))
    assert (score["f1"], score["objects"], summary["pseudo"]) == (100, 5 * 18, 5 * 18)
    assert {each["image_id"] for each in pseudo} == {4, 5, 6, 7, 8}
    assert summary["expected"] == {"images": 3, "examples": 54} | dict.fromkeys(
        ("precision", "recall", "f1"), 100
    )
    assert {name: row["pseudo"] for name, row in summary["classes"].items()} == dict.fromkeys(
        CLASSES, 30
    )
    assert summary["need_examples"] == [] and set(summary["annotate_next"]) == {*orchard.names[3:]}
    assert COCO(summary["file"]).dataset["categories"] == load(mine)["categories"]


def test_boxes_teach_as_masks_do(orchard):
    boxes = orchard.annotations(3, change=lambda each: [a | {"segmentation": []} for a in each])
    assert merged(orchard, boxes)[2]["f1"] == 100


def test_a_class_that_is_all_marked_as_crowds_is_learned(orchard):
    brushed = orchard.annotations(3, change=lambda each: [a | {"iscrowd": 1} for a in each])
    assert merged(orchard, brushed)[0]["pseudo"] == 5 * 18


def test_one_example_of_a_class_works_and_more_are_asked_for(tmp_path):
    rare = [scene(0, kinds=[0, 1, 3] * 7 + [2, 3, 3]), *(scene(n, kinds=(0, 1, 3)) for n in (1, 2))]
    orchard = Orchard(tmp_path, 6, [*rare, *map(scene, range(3, 6))])
    summary, _, score = merged(orchard, orchard.annotations(3))
    assert score["classes"]["<plum>"]["f1"] > 90 and summary["need_examples"] == ["<plum>"]
    assert summary["classes"]["<plum>"]["recall"] is None  # one example cannot be tested


@pytest.mark.parametrize("objects", [1, 18])
def test_one_annotated_image_is_enough(objects, orchard, caplog):
    mine = orchard.annotations(1, change=lambda each: each[:objects])
    summary, _, score = merged(orchard, mine, finished=objects > 1)
    assert all(score["classes"][name]["recall"] > 90 for name in summary["classes"])
    assert (summary["expected"]["recall"] is None) == (objects == 1) and "rough" in caplog.text


def test_unfinished_images_are_completed_without_doubling_their_originals(orchard):
    mine = orchard.annotations(3, change=lambda each: each[::3])
    summary, pseudo, score = merged(orchard, mine, finished=False)
    assert len(pseudo) == 8 * 18 - 18 and score["f1"] == 100
    assert summary["expected"]["precision"] is None and summary["expected"]["recall"] == 100


def test_both_adds_unnamed_objects_and_caps_those_alone(orchard):
    summary, pseudo, _ = merged(orchard, orchard.annotations(3), find="both")
    names = {each["id"]: each["name"] for each in load(summary["file"])["categories"]}
    for image, named in (1, 0), (8, 18):
        own = [names[each["category_id"]] for each in pseudo if each["image_id"] == image]
        assert len(own) - own.count("pseudo object") == named and own.count("pseudo object") == 10
    assert len({(each["image_id"], each["segmentation"]["counts"]) for each in pseudo}) == len(
        pseudo
    )


def test_objects_stays_the_default_and_points_to_classes(orchard, caplog):
    sos_ray.merge(orchard.run, orchard.folder / "a.json", orchard.truth)
    assert "--find classes" not in caplog.text
    assert "classes" not in sos_ray.merge(
        orchard.run, orchard.folder / "a.json", orchard.annotations(3)
    )
    assert "cover 3 of 8 images" in caplog.text and "--find classes" in caplog.text


def test_known_leaves_a_class_out(orchard):
    summary, pseudo, _ = merged(orchard, orchard.annotations(3), known="apple")
    assert [*summary["classes"]] == ["apple"] and [a["category_id"] for a in pseudo] == [1] * 30


def test_old_images_keep_their_labels_and_a_merged_file_teaches_nothing_new(tmp_path):
    small, large = Orchard(tmp_path / "small", 5), Orchard(tmp_path / "large", 9)
    before = merged(small, small.annotations(3))[1]
    summary, after, _ = merged(large, large.annotations(3))
    assert after[: len(before)] == before != []
    again = merged(large, shutil.copy(summary["file"], tmp_path / "last week.json"))
    assert again[1] == after and again[0]["pseudo_replaced"] == len(after)


@settings(max_examples=4)
@given(SEEDS)
def test_the_estimate_is_near_the_truth_where_classes_are_hard_to_tell(tmp_path_factory, seed):
    scenes = [scene([seed, n], noise=6) for n in range(16)]
    orchard = Orchard(tmp_path_factory.mktemp("hard"), 16, scenes)
    summary, _, score = merged(orchard, orchard.annotations(8))
    assert 30 < score["f1"] < 90 and summary["expected"]["f1"] == pytest.approx(score["f1"], abs=12)


def test_an_image_unlike_the_examples_is_the_one_to_annotate_next(tmp_path):
    scenes = [scene(n) for n in range(12)]
    scenes[7] = [mask | {"appearance": mask["appearance"][::-1]} for mask in scenes[7][0]], []
    orchard = Orchard(tmp_path, 12, scenes)
    assert merged(orchard, orchard.annotations(3))[0]["annotate_next"][0] == "007.png"


def test_the_names_reach_the_terminal_the_report_and_the_exports(orchard):
    mine, out = orchard.annotations(3), orchard.folder
    common = orchard.run, "--annotations", mine, "--find", "Classes", "--out"
    lines = cli("merge", *common, out / "merged.json").stdout.splitlines()
    assert any(line.split()[:6] == ["<plum>", "30", "18", "100", "100", "100"] for line in lines)
    assert cli("report", *common, out / "report").exit_code == 0
    shapes = [shape for each in pictures_of(out / "report") for shape in each["shapes"]]
    assert sum((s["kind"], s["class_name"]) == ("pseudo", "<plum>") for s in shapes) == 30
    assert "<plum>" not in (out / "report/index.html").read_text()
    sos_ray.export(out / "merged.json", out / "yolo", orchard.pool, format="yolo")
    kinds = [line[0] for line in (out / "yolo/labels/007.txt").read_text().splitlines()]
    assert sorted(kinds) == [*"0" * 6, *"1" * 6, *"2" * 6]


def test_labelme_annotations_give_the_same_labels_as_coco(orchard):
    (folder := orchard.folder / "labelme").mkdir()
    content = load(mine := orchard.annotations(3))
    for image in content["images"][:3]:
        shapes = [
            {"label": CLASSES[a["category_id"] - 1], "shape_type": "polygon"}
            | {"points": [[x, y], [x + w, y], [x + w, y + h], [x, y + h]]}
            for a in content["annotations"]
            for x, y, w, h in [a["bbox"]]
            if a["image_id"] == image["id"]
        ]
        fields = {"imagePath": image["file_name"], "imageWidth": SIZE[0], "imageHeight": SIZE[1]}
        save(folder / f"{image['file_name'][:3]}.json", fields | {"shapes": shapes})
    results = [merged(orchard, each) for each in (mine, folder)]
    for key in "segmentation", "score":
        assert [a[key] for a in results[0][1]] == [a[key] for a in results[1][1]]
    assert results[1][2]["f1"] == 100
    assert (
        sos_ray.merge(orchard.run, folder / "merged.json", folder, find="classes")["pseudo"] == 90
    )


def test_what_cannot_be_learned_from_is_named(orchard, tmp_path):
    out, mine = tmp_path / "out.json", orchard.annotations(3)
    far = [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 30, 200, 5]}]
    plain = make_run(tmp_path / "plain", orchard.pool, {"000.png": [box(0, 0, 9, 9, SIZE)]})
    results = [{"image_id": 1, "file_name": "a.png", "score": 1, "segmentation": box(0, 0, 9, 9)}]
    elsewhere = dataset(far, ["gone.png", "001.png"], SIZE)
    for run, annotations, cause in (
        (orchard.run, None, "add --annotations"),
        (orchard.run, orchard.annotations(0, "none.json"), "has no annotated object"),
        (orchard.run, orchard.annotations(1, "far.json", lambda _: far), "no mask .* matches"),
        (orchard.run, save(tmp_path / "elsewhere.json", elsewhere), "no annotated image of"),
        (plain, mine, "no appearance vectors"),
        (save(tmp_path / "results.json", results), mine, "needs a run of `label`"),
    ):
        with pytest.raises(InputError, match=cause):
            sos_ray.merge(run, out, annotations, find="classes")
    assert not out.exists()


def test_examples_that_cannot_steer_are_refused_before_any_model_loads(orchard, tmp_path):
    other = make_pool(tmp_path / "other", ["007.png"], SIZE)
    for pool, values, cause in (
        (other, {"examples": orchard.annotations(3)}, "holds no annotated image"),
        (orchard.pool, {"examples": orchard.annotations(0, "none.json")}, "no annotated object"),
        (orchard.pool, {"search_again": True}, "add --examples"),
    ):
        with pytest.raises(InputError, match=cause):
            sos_ray.label(pool, tmp_path / "new", **values)
    assert not (tmp_path / "new").exists()


def test_via_annotations_without_sizes_serve_from_merge_to_train(orchard):
    def as_via(file):
        content = load(file)
        via = {n: {"filename": n, "size": 1, "regions": []} for n in orchard.names}
        for each in content["annotations"]:
            x, y, w, h = each["bbox"]
            shape = {"all_points_x": [x, x + w, x + w, x], "all_points_y": [y, y, y + h, y + h]}
            via[orchard.names[each["image_id"] - 1]]["regions"].append(
                {
                    "shape_attributes": shape | {"name": "polygon"},
                    "region_attributes": {"class": CLASSES[each["category_id"] - 1]},
                }
            )
        (orchard.folder / "via").mkdir(exist_ok=True)
        return save(orchard.folder / "via" / file.name, via)

    summary = merged(orchard, mine := as_via(orchard.annotations(3)))[0]
    score = sos_ray.score(summary["file"], as_via(orchard.truth))
    assert (score["f1"], score["matches"]) == (100, 90)
    assert (
        TrainingData.read(mine, Location.of(orchard.pool), TrainSettings()).summary()["objects"]
        == 54
    )


def test_an_annotated_image_without_a_known_class_is_finished_and_all_background(tmp_path):
    orchard = Orchard(tmp_path, 5, [scene(0, kinds=(1, 2, 3)), *map(scene, range(1, 5))])
    summary, pseudo, _ = merged(orchard, orchard.annotations(3), known="apple")
    assert summary["expected"]["images"] == 3 and {a["image_id"] for a in pseudo} == {4, 5}
