"""A detector's results go wherever a run does."""

import pytest

import sos_ray
from sos_ray import masks
from tests.support.tools import annotation, box, cli, dataset, load, make_pool, pictures_of, save

OWN, NEW, WEAK = [4, 4, 20, 20], [40, 20, 10, 10], [2, 36, 8, 8]


@pytest.fixture
def results(tmp_path):
    make_pool(tmp_path / "pool", ["a.png", "empty.png"])
    save(tmp_path / "mine.json", dataset([annotation(1, box(*OWN), 2)], ["empty.png", "a.png"]))
    scored = [(WEAK, 0.2), (NEW, 0.8), (OWN, 0.9), ([40, 20, 10, 9], 0.7)]
    image = {"image_id": 2, "file_name": "a.png", "category_id": 1}
    found = [image | {"score": score, "segmentation": box(*each)} for each, score in scored]
    return save(tmp_path / "results.json", found)


@pytest.mark.parametrize("another_tools", [False, True])
def test_merge(results, another_tools, tmp_path):
    if another_tools:
        plain = [
            {"image_id": 2, "score": r["score"]}
            | {"segmentation": masks.rectangle(masks.boxes([r["segmentation"]])[0].tolist())}
            for r in load(results)
        ]
        done = cli("merge", save(results, plain), "--out", tmp_path / "out.json")
        assert done.exit_code == 2 and "--annotations" in done.stderr
    summary = sos_ray.merge(results, tmp_path / "out.json", tmp_path / "mine.json")
    assert summary["dropped"] == {"low_objectness": 1, "original": 1, "overlap": 1}
    _, new = load(tmp_path / "out.json")["annotations"]
    assert (new["image_id"], new["bbox"], new["score"], new["pseudo"]) == (2, NEW, 0.8, True)
    assert (summary["images"], summary["failures"]) == (2, {})


def test_export(results, tmp_path):
    for _ in range(2):
        sos_ray.export(results, tmp_path / "out.json")
    exported = load(tmp_path / "out.json")["annotations"]
    assert [masks.polygon_box(each["segmentation"]) for each in exported] == [OWN, NEW]
    sos_ray.export(results, tmp_path / "yolo", tmp_path / "pool", format="yolo")
    assert len((tmp_path / "yolo/labels/a.txt").read_text().splitlines()) == 2


def test_report(results, tmp_path):
    words = "report", results, "--out", tmp_path / "report"
    done = cli(*words)
    assert done.exit_code == 2 and "--images" in done.stderr
    assert cli(*words, "--images", tmp_path / "pool").exit_code == 0
    (shown,) = pictures_of(tmp_path / "report")
    assert [each["score"] for each in shown["shapes"]] == [0.9, 0.8] and ".jpg" in shown["picture"]


def test_report_with_a_truth_shows_the_misses_of_an_image_without_results(results, tmp_path):
    objects = [annotation(1, box(*OWN), 2), annotation(2, box(*NEW), 1, 2)]
    truth = save(tmp_path / "truth.json", dataset(objects, ["empty.png", "a.png"]))
    words = "report", results, "--out", tmp_path / "report", "--images", tmp_path / "pool"
    for known, kinds in (("all", ["hit", "mistake"]), ("person", ["mistake", "mistake"])):
        assert cli(*words, "--truth", truth, "--known", known).exit_code == 0
        shown = [[s["kind"] for s in each["shapes"]] for each in pictures_of(tmp_path / "report")]
        assert shown == [kinds, ["miss"]]


def test_the_results_are_not_written_over(results):
    done = cli("merge", results, "--out", results)
    assert done.exit_code == 2 and "overwrite an input" in done.stderr


def test_annotations_do_not_move_to_a_namesake_among_new_photographs(results, tmp_path):
    moved = [each | {"file_name": "day2/a.png", "image_id": "new"} for each in load(results)]
    sos_ray.merge(save(results, moved), tmp_path / "out.json", tmp_path / "mine.json")
    names = {each["id"]: each["file_name"] for each in load(tmp_path / "out.json")["images"]}
    assert names == {1: "empty.png", 2: "a.png", "new": "day2/a.png"}


def test_no_results_leave_the_originals(results, tmp_path):
    summary = sos_ray.merge(save(results, []), tmp_path / "out.json", tmp_path / "mine.json")
    assert (summary["originals"], summary["pseudo"]) == (1, 0)


def test_another_machines_names_and_a_lower_floor(results, tmp_path):
    save(results, [each | {"file_name": "/srv/a.png"} for each in load(results)])
    assert not sos_ray.write_report(results, tmp_path / "r", images=tmp_path / "pool")["failures"]
    cli("export", results, "--out", tmp_path / "out.json", "--set", "merge.min_objectness=0.1")
    assert len(load(tmp_path / "out.json")["annotations"]) == 3


def test_a_detectors_classes_reach_the_merged_file_and_the_exports(results, tmp_path):
    names = ["cup", "Spoon", "CUP", "cup"]
    save(results, [r | {"category_name": n} for r, n in zip(load(results), names, strict=True)])
    sos_ray.merge(results, tmp_path / "out.json", tmp_path / "mine.json", max_overlap=1)
    merged = load(tmp_path / "out.json")
    assert [each["name"] for each in merged["categories"]] == ["person", "cup", "Spoon"]
    titles = {each["id"]: each["name"] for each in merged["categories"]}
    found = [titles[each["category_id"]] for each in merged["annotations"]]
    assert found == ["person", "cup", "Spoon", "cup"]
    sos_ray.export(results, tmp_path / "yolo", tmp_path / "pool", format="yolo")
    assert "Spoon" in (tmp_path / "yolo/data.yaml").read_text()


def test_report_gives_a_sampled_name_no_other_images_file(tmp_path):
    make_pool(tmp_path / "pool", ["a.png"])
    file = save(tmp_path / "merged.json", dataset([], ["a.png", "gone/a.png"]))

    def has_a_picture(seed):
        words = "--images", tmp_path / "pool", "--set=sample=1", f"--set=seed={seed}"
        cli("report", file, "--out", tmp_path / "report", *words)
        (shown,) = pictures_of(tmp_path / "report")
        return shown["name"], "picture" in shown

    assert dict(map(has_a_picture, range(6))) == {"a.png": True, "gone/a.png": False}
