"""The small detector, with real weights on a real Ray: from training to an ONNX file."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image

import sos_ray
from sos_ray import masks
from sos_ray.executor import session
from sos_ray.tiling.grid import Window
from tests.support.tools import RELEASED, ROOT, load, python, save
from tests.support.toys import toy_set, toys

pytestmark = pytest.mark.slow

BRIEF = {"short_side": 128, "iterations": 130, "classes": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with session.kept_open():
        yield tmp_path_factory.mktemp("toys")


@pytest.fixture(scope="module")
def trained(folder):
    mine = toy_set(folder, "mine.json", range(40))
    return sos_ray.train(mine, folder / "images", folder / "model", **BRIEF)


def test_it_learns_the_classes_and_says_how_well(trained, folder):
    assert (trained["preset"], trained["classes"]) == ("dinov2", ["disc", "bar"])
    assert (trained["images"], trained["held_out"]["images"]) == (36, 4)
    assert len(list((folder / "model/pictures").iterdir())) == 4
    truth = toy_set(folder, "truth.json", range(100, 120))
    sos_ray.predict(folder / "model", folder / "images", folder / "results.json", truth)
    assert {each["category_id"] for each in load(folder / "results.json")} == {7, 8}
    metrics = sos_ray.evaluate(folder / "results.json", truth, classes=True)
    assert metrics["ap"] == pytest.approx(83, abs=10) and metrics["ap50"] > 95
    assert trained["held_out"]["ap"] == pytest.approx(metrics["ap"], abs=15)
    again = sos_ray.train(folder / "mine.json", folder / "images", folder / "model", **BRIEF)
    assert again == trained | {"trained": False}


def test_a_large_picture_is_predicted_in_tiles(trained, folder):
    image, truth = Image.new("RGB", (576, 384)), []
    for number in range(9):
        part, objects = toys(300 + number)
        window = Window(
            left := 192 * (number % 3), top := 128 * (number // 3), left + 192, top + 128
        )
        image.paste(part, window)
        truth += [window.put_back(rle, image.size) for _, rle in objects]
    found = sos_ray.Detector.load(folder / "model", tile=128, min_score=0.5).table(image)
    overlaps = masks.iou(truth, found.rles)
    assert (overlaps.max(1) > 0.75).sum() >= 25 and (overlaps > 0.2).sum(1).max() == 1


def test_a_grown_pool_and_a_new_class_go_on_from_the_model(trained, folder):
    more = toy_set(folder, "more.json", range(200, 220), kinds=3)
    values = BRIEF | {"iterations": 60, "hold_out": 6, "init": folder / "model"}
    summary = sos_ray.train(more, folder / "images", folder / "next", **values)
    assert summary["started_from"] == str(folder / "model/model.safetensors")
    figures = summary["held_out"]["classes"]
    assert [*figures] == ["disc", "bar", "wedge"] and summary["held_out"]["ap50"] > 90


def test_a_scheduled_run_starts_from_its_last_model(trained, folder, tmp_path):
    shutil.copytree(folder / "model", tmp_path / "out/model")
    grown = toy_set(folder, "grown.json", range(44))
    content = {"method": "mask-rcnn", "out": str(tmp_path / "out"), "train": BRIEF}
    content["data"] = {"images": str(folder / "images"), "annotations": str(grown)}
    config = save(tmp_path / "a.yaml", content)
    summary = sos_ray.run(config)["train"]
    assert summary["started_from"] and summary["held_out"]["ap"] > trained["held_out"]["ap"] - 5
    assert not sos_ray.run(config)["train"]["trained"]


def run_example(model, pictures, folder, floor):
    """The manual's program, where neither torch nor sos-ray can be imported."""
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.S)[1]
    sos_ray.export(model, folder / "model.onnx", format="onnx", min_score=floor)
    program = f"""
import pickle, shutil, sys
sys.modules["torch"] = sys.modules["sos_ray"] = None
found = []
for picture in sys.argv[1:]:
    shutil.copy(picture, "photo.jpg")
    exec({example!r}, names := {{}})
    found.append(names["objects"])
open("found", "wb").write(pickle.dumps(found))
"""
    python("-c", program, *pictures, cwd=folder)
    return np.load(folder / "found", allow_pickle=True)


def overlaps(found, expected):
    """For each expected mask, its best IoU with a found one of that name and about that score."""
    for mask in expected:
        near = [
            masks.encode(pixels)
            for name, score, pixels in found
            if name == (mask.class_name or "object") and abs(score - mask.score) < 0.01
        ]
        yield masks.iou([mask.rle], near).max(initial=0)


def test_onnx_gives_the_same_masks(trained, folder, tmp_path):
    image = toys(500)[0]
    pictures = [image, image.resize((1001, 667)), image.rotate(90, expand=True)]
    pictures += [image.resize((400, 150)), Image.new("RGB", (1, 1)), Image.new("RGB", (90, 77))]
    files = [tmp_path / f"{number}.png" for number in range(len(pictures))]
    for picture, file in zip(pictures, files, strict=True):
        picture.save(file)
    detector = sos_ray.Detector.load(folder / "model", min_score=0.5)
    found = run_example(folder / "model", files, tmp_path, 0.5)
    for objects, expected in zip(found, map(detector, files), strict=True):
        assert len(objects) == len(expected)
        assert min(overlaps(objects, expected), default=1) >= 0.99
    assert min(map(len, found[:4])) >= 2 and found[-1] == []


def test_onnx_of_a_released_model(tmp_path):
    model, files = RELEASED / "experiment/model", sorted(RELEASED.glob("photos/*"))
    detector = sos_ray.Detector.load(model, min_score=0.25)
    found = run_example(model, files, tmp_path, 0.25)
    each = np.concatenate(
        [[*overlaps(*pair)] for pair in zip(found, map(detector, files), strict=True)]
    )
    assert len(each) >= 10 and np.mean(each >= 0.97) >= 0.85
