"""Annotation files and results that are odd: read as meant, or refused with the true cause."""

import json
import unicodedata

import pytest
from pycocotools.coco import COCO

import sos_ray
from sos_ray import masks
from sos_ray.config import TrainSettings
from sos_ray.config import files as settings
from sos_ray.formats import coco
from sos_ray.stages.training_data import TrainingData
from sos_ray.storage import Location
from tests.support.tools import annotation, box, cli, dataset, load, make_pool, make_run, save

CUP, OTHER = [20, 10, 20, 20], [2, 36, 8, 8]


def with_fields(**fields):
    return dataset([annotation(1, box(*CUP), segmentation=masks.rectangle(CUP)) | fields])


@pytest.fixture
def run(tmp_path):
    found = {"a.png": [box(*CUP), box(*OTHER)], "b.png": [box(*OTHER)]}
    return make_run(tmp_path / "run", make_pool(tmp_path / "pool", found), found)


def yolo_lines(content, tmp_path):
    sos_ray.export(save(tmp_path / "a.json", content), tmp_path / "yolo", format="yolo")
    lines = (tmp_path / "yolo/labels/a.txt").read_text().splitlines()
    return [[float(word) for word in line.split()[1:]] for line in lines]


def test_a_four_number_polygon_keeps_its_box(run, tmp_path):
    file = save(tmp_path / "a.json", with_fields(segmentation=[[20, 10, 40, 30]]))
    assert sos_ray.merge(run, tmp_path / "out.json", file)["pseudo"] == 2
    first = load(tmp_path / "out.json")["annotations"][0]
    assert (first["id"], first["bbox"], first["segmentation"]) == (1, CUP, [])


def test_a_turned_box(tmp_path):
    content = with_fields(segmentation=[], bbox=[12, 22, 40, 4], attributes={"rotation": 90.0})
    (ring,) = yolo_lines(content, tmp_path)
    corners = {(round(x * 64), round(y * 48)) for x, y in zip(ring[::2], ring[1::2], strict=True)}
    assert corners == {(30, 4), (34, 4), (34, 44), (30, 44)}
    found = {"a.png": [box(30, 4, 4, 40), box(12, 22, 40, 4)]}
    run = make_run(tmp_path / "run", make_pool(tmp_path / "pool", found), found)
    sos_ray.merge(run, tmp_path / "out.json", tmp_path / "a.json")
    original, pseudo = load(tmp_path / "out.json")["annotations"]
    assert original == content["annotations"][0] and pseudo["bbox"] == [12, 22, 40, 4]


@pytest.mark.parametrize("bbox", [[], [0, 0, 0, 0], None])
def test_an_empty_annotation_is_passed_over_and_counted(bbox, tmp_path):
    content = with_fields()
    content["annotations"].append(content["annotations"][0] | {"id": 2, "segmentation": []})
    content["annotations"][1]["bbox"] = bbox
    assert len(yolo_lines(content, tmp_path)) == 1
    assert list(coco.read(tmp_path / "a.json").repairs.values()) == [1]


@pytest.mark.parametrize("name", ["frame_a", "000001"])
def test_text_ids_are_kept(name, run, tmp_path):
    content = with_fields(id="3f2a", image_id=name, category_id="cup")
    content["images"][0]["id"], content["categories"] = name, [{"id": "cup", "name": "cup"}]
    file = save(tmp_path / "a.json", content)
    sos_ray.merge(run, tmp_path / "out.json", file)
    merged = COCO(tmp_path / "out.json")
    assert merged.anns["3f2a"] == content["annotations"][0] and merged.cats["cup"]
    assert [each["area"] for each in merged.imgToAnns[name]] == [400, 64]
    assert len(sorted(merged.imgs)) == 2 and sorted(merged.anns.keys() - {"3f2a"}) == [1, 2]
    results = [{"image_id": name, "score": 1, "segmentation": box(*CUP)}]
    assert sos_ray.evaluate(save(tmp_path / "r.json", results), file)["ar100"] == 100
    sos_ray.export(tmp_path / "out.json", tmp_path / "polygons.json")
    exported = COCO(tmp_path / "polygons.json")
    assert exported.imgs[1]["original_id"] == name and len(exported.imgToAnns[1]) == 2


def rle_text(counts, size=(48, 64)):
    content = with_fields(segmentation={"size": list(size), "counts": counts})
    content["images"][0] |= {"height": size[0], "width": size[1]}
    return json.dumps(content)


REFUSED = {
    "shares": (json.dumps(with_fields(segmentation=[[0.1, 0.1, 0.9, 0.1, 0.5, 1]])), "0 and 1"),
    "box shares": (json.dumps(with_fields(segmentation=[], bbox=[0.5, 0.5, 0.6, 0.2])), "0 and 1"),
    "NaN": (json.dumps(with_fields(area=float("nan")), indent=0), '"area": NaN'),
    "code page": (json.dumps(with_fields(note="grün"), ensure_ascii=False), "not in UTF-8, at"),
    "five numbers": (json.dumps(with_fields(segmentation=[], bbox=[1, 1, 9, 9, 45])), "5 numbers"),
    "one id twice": (json.dumps(with_fields()).replace('"id": 2', '"id": 1'), "person and cup"),
    "box object": (json.dumps(with_fields(bbox={"x": 1})), "$.bbox"),
    "bytes": (rle_text("b'Zn0d0'"), "b'...'"),
    "panoptic": (json.dumps(dataset([{"image_id": 1, "segments_info": []}])), "panoptic"),
    "negative": (rle_text([-5, 3077]), "negative"),
    "2 to the 64": (rle_text([2**64]), "counts"),
    "vast": (rle_text([5, 5], (900_000, 900_000)), "900000 x 900000"),
    "NaN vertex": (json.dumps(with_fields(segmentation=[[1, 1, "NaN", 1, 5, 5]])), "finite"),
    "deep": ('{"images": [], "x": ' + "[" * 100_000 + "]" * 100_000 + "}", "nested too deeply"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals_name_the_file_and_the_cause(case, run, tmp_path):
    text, cause = REFUSED[case]
    (file := tmp_path / "odd.json").write_text(text, "cp1252")
    for words in (["merge", run, "--annotations", file], ["export", file]):
        done = cli(*words, "--out", tmp_path / "out.json")
        assert done.exit_code == 2 and "odd.json" in done.stderr and cause in done.stderr


def test_deeply_nested_settings(run, tmp_path):
    (file := tmp_path / "a.yaml").write_text("label: " + "[" * 5000 + "]" * 5000)
    done = cli("status", run, "--config", file)
    assert done.exit_code == 2 and "nested too deeply" in done.stderr


def test_settings_as_people_type_them(tmp_path):
    (file := tmp_path / "a.yaml").write_text("label: {preset: FAST, sam: ViT-B}\nmerge:\n  known:")
    loaded = settings.load(file, ["export.format=YOLO", "score.known="])
    assert (loaded.label.preset, loaded.label.sam.weights, loaded.label.prior.prompts) == (
        "fast",
        "vit-b",
        32,
    )
    assert (loaded.merge.known, loaded.score.known, loaded.export.format) == ("all", "none", "yolo")


def test_class_names_with_a_comma_or_in_nfd(run, tmp_path):
    titles = ["nut, shelled", unicodedata.normalize("NFD", "café"), "nut"]
    objects = [annotation(n, box(*CUP), category=n) for n in (1, 2, 3)]
    file = save(tmp_path / "a.json", dataset(objects, categories=titles))
    sos_ray.merge(run, tmp_path / "out.json", file, known="nut, shelled,café")
    kept = [a["id"] for a in load(tmp_path / "out.json")["annotations"] if "pseudo" not in a]
    assert kept == [1, 2]


def test_known_classes_keep_the_pseudo_annotations_for_training(run, tmp_path):
    objects = [annotation(1, box(*CUP)), annotation(2, box(50, 0, 9, 9), category=2)]
    sos_ray.merge(run, tmp_path / "out.json", save(tmp_path / "a.json", dataset(objects)))
    pool, rules = Location.of(tmp_path / "pool"), TrainSettings(known="voc")
    summary = TrainingData.read(tmp_path / "out.json", pool, rules).summary()
    assert (summary["objects"], summary["pseudo"]) == (3, 2)


def test_the_users_own_objects_are_no_misses(run, tmp_path):
    own = annotation(1, box(*CUP))
    others = [annotation(2, box(*OTHER)), annotation(3, box(*OTHER), image=2)]
    truth = save(tmp_path / "truth.json", dataset([own, *others], ["a.png", "b.png"]))
    sos_ray.merge(run, tmp_path / "out.json", save(tmp_path / "a.json", dataset([own])))
    score = sos_ray.score(tmp_path / "out.json", truth)
    assert (score["objects"], score["f1"], score["judged_by"]) == (2, 100, "masks")


def test_truth_with_boxes_alone_is_judged_by_boxes(tmp_path):
    thin = masks.to_rle([[20, 10, 24, 10, 40, 30, 36, 30]], 48, 64)
    truth = save(tmp_path / "truth.json", with_fields(segmentation=[]))
    merged = save(tmp_path / "a.json", dataset([annotation(1, thin, pseudo=True)]))
    score = sos_ray.score(merged, truth)
    assert (score["f1"], score["judged_by"]) == (100, "boxes")
    for shape in ({"segmentation": thin}, {"bbox": CUP}):
        results = save(tmp_path / "r.json", [{"image_id": 1, "score": 1} | shape])
        metrics = sos_ray.evaluate(results, truth)
        assert (metrics["ap50"], metrics["judged_by"]) == (100, "boxes")


def test_one_box_among_masks_leaves_the_others_to_their_masks(tmp_path):
    thin, content = masks.to_rle([[20, 10, 24, 10, 40, 30, 36, 30]], 48, 64), with_fields()
    content["annotations"].append(annotation(2, box(*OTHER), segmentation=[]))
    found = [{"image_id": 1, "score": 1, "segmentation": each} for each in (thin, box(*OTHER))]
    metrics = sos_ray.evaluate(save(tmp_path / "r.json", found), save(tmp_path / "a.json", content))
    assert (metrics["ar100"], metrics["judged_by"]) == (50, "masks and boxes")


@pytest.mark.parametrize(
    ("shape", "cause"), [([], "no result has"), ([[0, 0, 1, 0, 1, 1]], "0 and 1")]
)
def test_results_that_could_only_score_0_are_refused(shape, cause, tmp_path):
    results = save(tmp_path / "r.json", [{"image_id": 1, "score": 1, "segmentation": shape}])
    done = cli("evaluate", results, "--truth", save(tmp_path / "a.json", with_fields()))
    assert done.exit_code == 2 and cause in done.stderr


def test_short_and_empty_polygons_in_results(tmp_path):
    shapes = [[], [[1, 1, 2, 2], *masks.rectangle(CUP)]]
    results = [{"image_id": 1, "score": 1 - n / 2, "segmentation": s} for n, s in enumerate(shapes)]
    files = save(tmp_path / "r.json", results), save(tmp_path / "a.json", with_fields())
    assert sos_ray.evaluate(*files)["ap"] == pytest.approx(50)


@pytest.mark.parametrize(
    ("name", "code"), [("a.PNG", 0), ("b.png", 2), ("two/a.png", 2), ("six/a.png", 2)]
)
def test_a_results_name_must_be_that_of_its_id(name, code, tmp_path):
    content = dataset([annotation(1, box(*CUP))], ["one/a.png", "two/a.png"])
    results = [{"image_id": 1, "file_name": name, "score": 1, "segmentation": box(*CUP)}]
    files = save(tmp_path / "r.json", results), save(tmp_path / "a.json", content)
    done = cli("evaluate", files[0], "--truth", files[1])
    assert done.exit_code == code and (not code or f"is {name}, but one/a.png" in done.stderr)
