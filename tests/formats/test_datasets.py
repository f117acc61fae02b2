import pytest
from pycocotools.coco import COCO

import sos_ray
from tests.support.tools import annotation, box, dataset, load, save, shared


def assert_is_truth(file, tmp_path):
    """Its own objects, as results, are all found."""
    read = COCO(file)
    results = [
        {"image_id": item["image_id"], "score": 1, "segmentation": item["segmentation"]}
        for item in read.anns.values()
    ]
    most = sum(min(100, len(items)) for items in read.imgToAnns.values()) / len(results)
    metrics = sos_ray.evaluate(save(tmp_path / "results.json", results), file)
    assert metrics["ar100"] == pytest.approx(100 * most, abs=0.2)


@pytest.mark.parametrize("version", ["0.5", "1"])
def test_lvis(version, tmp_path):
    content = load(shared("formats/lvis_val_100.json"))
    for image in content["images"] if version == "1" else ():
        del image["file_name"]
    sos_ray.convert(save(tmp_path / "lvis.json", content), out := tmp_path / "out.json")
    assert load(out)["images"][0]["file_name"] == "val2017/000000266409.jpg"
    assert len(load(out)["annotations"]) == len(content["annotations"])
    assert_is_truth(out, tmp_path)


def test_ade20k_with_its_parts(tmp_path):
    folder = shared("formats/ADE20K_2021_17_01")
    summary = sos_ray.convert(folder, out := tmp_path / "out.json")
    content = load(out)
    assert summary["images"] == 3 and 0 < summary["parts"] < summary["annotations"]
    assert all((folder / image["file_name"]).is_file() for image in content["images"])
    by_id = {item["id"]: item for item in content["annotations"]}
    parts = [item for item in by_id.values() if item["parent_id"]]
    assert parts and all(by_id[p["parent_id"]]["part_level"] == p["part_level"] - 1 for p in parts)
    assert_is_truth(out, tmp_path)


def test_a_uvo_frame_file(tmp_path):
    content = dataset([annotation(1, box(3, 3, 9, 9))], ["clip/0.png"], categories=["object"])
    sos_ray.convert(save(tmp_path / "uvo.json", content), tmp_path / "out.json")
    assert_is_truth(tmp_path / "out.json", tmp_path)
