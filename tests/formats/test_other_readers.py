"""Ultralytics' loader and Datumaro's importer, which CVAT uses, read every label of an export.

Datumaro and Label Studio's converter also take one there and back.
"""

import json
import os
import shutil
import subprocess

import imagecodecs
import numpy as np
import pytest

import sos_ray
from sos_ray import masks
from tests.support.tools import (
    ROOT,
    annotation,
    box,
    dataset,
    loopback_only,
    make_pool,
    make_run,
    picture,
    program,
    save,
)

pytestmark = pytest.mark.slow

NAMES = ["images/a.jpg", "images/b/images/c.png", "d.jfif", "e é.jpe", "deep.png", "f.webp"]


def read(reader, file, home):
    python = (
        ROOT / ".venv" / ("label-studio" if reader == "label_studio" else "readers") / "bin/python"
    )
    command = [program(python), "-P", ROOT / "tests/support/readers.py"]
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "YOLO_OFFLINE": "true"}
    done = subprocess.run(
        [*loopback_only(), *command, reader, file], env=env, capture_output=True, cwd=home
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture
def merged(tmp_path):
    """Two objects an image, with ids from 0, as Label Studio writes them."""
    objects = [
        annotation(2 * image + n, box(5 + 30 * n, 5, 20, 20), image, n)
        for image in range(len(NAMES))
        for n in (0, 1)
    ]
    content = dataset(objects, NAMES, categories=["no", "pseudo object"])
    for item in content["images"] + content["categories"]:
        item["id"] -= 1
    return save(tmp_path / "a.json", content)


def test_ultralytics_finds_every_label(merged, tmp_path):
    pool = make_pool(tmp_path / "pool", NAMES)
    (pool / "deep.png").write_bytes(imagecodecs.png_encode(np.array(picture(), np.uint16) * 16))
    sos_ray.export(merged, tmp_path / "yolo", pool, format="yolo")
    shutil.move(tmp_path / "yolo", tmp_path / "moved")
    sides = read("ultralytics", tmp_path / "moved/data.yaml", tmp_path)
    found = sides["train"] | sides["val"]
    assert sides["val"] and len(found) == len(sides["train"]) + len(sides["val"]) == len(NAMES)
    for each in found.values():
        assert (each["classes"], each["masks"]) == (["no", "pseudo object"], 2)
        assert each["brightness"] > 100


def test_datumaro_finds_every_label(merged, tmp_path):
    sos_ray.export(merged, file := tmp_path / "set/annotations/instances_default.json")
    (tmp_path / "set/images/default").mkdir(parents=True)
    assert list(read("datumaro", file, tmp_path).values()) == [["no", "pseudo object"]] * len(NAMES)


@pytest.mark.parametrize("editor", ["label_studio", "datumaro_and_back"])
def test_corrections_come_back(editor, tmp_path):
    pool = make_pool(tmp_path / "pool", ["a é.png", "day 2/b.png", "empty.png"])
    y, x = np.mgrid[:48, :64]
    ring = masks.encode((abs(np.hypot(x - 45, y - 30) - 9) < 4) & (x < 60))
    split = masks.union([box(2, 30, 10, 10), box(14, 30, 10, 10)])
    shapes = [box(2, 2, 10, 10), box(20, 2, 10, 10), ring, split]
    run = make_run(tmp_path / "run", pool, {"a é.png": shapes, "day 2/b.png": shapes})
    sos_ray.merge(run, merged := tmp_path / "merged.json")
    sos_ray.export(merged, before := tmp_path / "set/annotations/instances_default.json")
    (tmp_path / "set/images/default").mkdir(parents=True)
    for after in read(editor, before, tmp_path):
        shutil.rmtree(run / "verdicts", ignore_errors=True)
        summary = sos_ray.review(run, before=before, after=tmp_path / after)
        counts = [summary[key] for key in ("images", "deleted", "renamed", "reshaped", "added")]
        assert counts == [3, 1, 1, 0, 0] and not summary["failures"]
        summary = sos_ray.merge(run, merged)
        assert (summary["pseudo"], summary["confirmed"]) == (7, 1)
