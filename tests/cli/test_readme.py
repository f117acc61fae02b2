"""The commands of the README and the walkthroughs, exactly as written, on real photographs.

The pool and the training schedule are cut short, unless SOS_RAY_FULL_SCHEDULE is set.
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

import sos_ray
from benchmarks.common import subset
from tests.support.tools import ROOT, load, pictures_of, shared

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

IN_FULL = bool(os.environ.get("SOS_RAY_FULL_SCHEDULE"))


def newcomer(folder, photographs, annotated):
    """`folder` becomes a newcomer's. Returns the truth of all of its photographs."""
    nuts = shared("nuts-sample")
    content = load(nuts / "instances.json")
    images = content["images"][: None if IN_FULL else photographs]
    (folder / "photos").mkdir()
    for name in (image["file_name"] for image in images):
        (folder / "photos" / name).symlink_to(nuts / "images" / name)
    (folder / ".venv").symlink_to(sys.prefix)
    subset(content, images[:annotated], folder / "mine.json")
    return subset(content, images, folder / "truth.json")


def follow(page, folder):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.S)
    commands = ". .venv/bin/activate\n" + "".join(each for each in blocks if "sos-ray " in each)
    if not IN_FULL:
        commands = commands.replace("sos-ray train ", "sos-ray train --set iterations=20 ")
    done = subprocess.run(["bash", "-exc", commands], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    # On a busy machine, Ray prints tracebacks of its own, for a request that it then repeats.
    assert not re.search(r'File ".*/sos_ray/', done.stderr), done.stderr[-3000:]
    return done.stdout


def test_a_newcomer_finds_their_own_classes(tmp_path):
    truth = newcomer(tmp_path, photographs=4, annotated=2)
    images = len(load(truth)["images"])
    follow("README.md", tmp_path)
    assert len(pictures_of(tmp_path / "report")) == images
    score = sos_ray.score(tmp_path / "merged.json", truth)
    assert score["f1"] > 85 and [*score["classes"]] == ["date", "fig", "hazelnut"]
    results = load(tmp_path / "results.json")
    assert len({each["file_name"] for each in results}) == images
    assert {each["category_name"] for each in results} == {"date", "fig", "hazelnut"}

    assert "annotate_next" in follow("docs/classes.md", tmp_path)
    assert sos_ray.score(tmp_path / "merged.json", truth) == score
    assert "hazelnut" in (tmp_path / "yolo/data.yaml").read_text()

    config = {"out": "out", "until": "merge", "label": {"preset": "fast"}}
    config |= {
        "data": {"images": "photos", "annotations": "mine.json"},
        "merge": {"find": "classes"},
    }
    YAML().dump(config, tmp_path / "nightly.yaml")
    shutil.copytree(tmp_path / "run", tmp_path / "out/labels/earlier")
    with contextlib.chdir(tmp_path):
        first, second = sos_ray.run("nightly.yaml"), sos_ray.run("nightly.yaml")
    assert first["label"]["searched_before_these_examples"] == 0 and second["merge"]["skipped"]
    assert sos_ray.score(tmp_path / "out/merged.json", truth) == score


def test_a_newcomer_finds_the_objects_that_nobody_annotated(tmp_path):
    truth = newcomer(tmp_path, photographs=3, annotated=1)
    follow("docs/objects.md", tmp_path)
    assert sos_ray.score(tmp_path / "merged.json", truth)["recall"] > 50
    pseudo = [each for each in load(tmp_path / "polygons.json")["annotations"] if "pseudo" in each]
    assert sum(len(each["segmentation"]) for each in pseudo) <= 1.3 * len(pseudo)
