"""Small fixtures of our own making, and ways to call the product."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from sos_ray import masks
from sos_ray.cli.commands import app
from sos_ray.config import LabelSettings
from sos_ray.formats import coco, images, pool
from sos_ray.stages.recipe import Recipe
from sos_ray.storage import Location
from sos_ray.store.features import NAMES
from sos_ray.store.rows import DROP_RULES
from sos_ray.store.run import Listing, Run
from sos_ray.table import NONE, MaskTable

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests/released"
SEEDS = st.integers(0, 2**32 - 1)


def shared(name):
    path = Path(os.environ.get("SOS_RAY_SAMPLES", ROOT.parent / "shared"), name)
    if not path.exists():
        pytest.skip(f"the sample data {name} is absent: set SOS_RAY_SAMPLES")
    return path


def program(name):
    if path := shutil.which(name):
        return path
    stop = pytest.fail if os.environ.get("SOS_RAY_REQUIRE_PROGRAMS") else pytest.skip
    return stop(f"{name} is not installed")


def loopback_only():
    """The start of a command that is to run in a network of its own."""
    if subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("a network namespace needs root")
    return ["unshare", "--net", "sh", "-c", f'{program("ip")} link set lo up && exec "$@"', "sh"]


def without_privileges():
    """The start of a command for which files' permissions are to hold, even under root."""
    rights = "-dac_override,-dac_read_search"
    return [] if os.geteuid() else [program("setpriv"), f"--bounding-set={rights}"]


def contents(folder):
    """Each file's bytes, by its path within the folder."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def cli(*words):
    """In this process."""
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def python(*words, env=None, code=0, **options):
    """In a process of its own. Returns it, with its JSON output as `.summary`."""
    command = [sys.executable, *map(str, words)]
    options = {"cwd": ROOT, "capture_output": True, "text": True} | options
    done = subprocess.run(command, env=env, **options)
    assert done.returncode == code, done.stderr[-4000:]
    done.summary = json.loads(done.stdout) if done.stdout.startswith("{") else None
    return done


def wait_for(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def picture(seed=0, size=(64, 48)):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR)


def make_pool(folder, names, size=(64, 48)):
    names = [f"{n:03d}.png" for n in range(names)] if isinstance(names, int) else names
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        picture(list(name.encode()), size).save(folder / name)
    return folder


def box(x, y, width, height, size=(64, 48)):
    return masks.to_rle(masks.rectangle([x, y, width, height]), size[1], size[0])


def random_boxes(rng, count, size=(64, 48)):
    return [box(*rng.integers(0, 5, 2) * 6, *rng.integers(1, 6, 2) * 5, size) for _ in range(count)]


def annotation(number, rle, image=1, category=1, **more):
    area, bbox = int(masks.areas([rle])[0]), masks.boxes([rle])[0].tolist()
    fields = {"id": number, "image_id": image, "category_id": category, "iscrowd": 0}
    return fields | {"area": area, "bbox": bbox, "segmentation": rle} | more


def dataset(annotations, names=("a.png",), size=(64, 48), categories=("person", "cup")):
    return {
        "info": {},
        "licenses": [],
        "images": [
            {"id": n, "file_name": name, "width": size[0], "height": size[1]}
            for n, name in enumerate(names, 1)
        ],
        "annotations": annotations,
        "categories": [{"id": n, "name": name} for n, name in enumerate(categories, 1)],
    }


def save(file, content):
    file.write_text(json.dumps(content))
    return file


def load(file):
    return json.loads(Path(file).read_text())


def make_run(folder, pool_folder, found, annotations=None, **settings):
    """A stored run of the pool. `found` maps a name to RLEs, which may hold `score` and so on."""
    manifest = Recipe.of(LabelSettings(preset="authors")).manifest
    manifest.settings = LabelSettings.of({"preset": "authors"} | settings).recipe()
    run, source = Run.start(Location.of(folder), manifest), Location.of(pool_folder)
    entries = pool.list_pool(source, annotations and coco.read(annotations))
    run.save_listing(Listing(str(source), annotations and str(annotations), entries))
    rows = []
    for entry in (entry for entry in entries if not entry.problem):
        data = (source / entry.name).read()
        decoded = images.decode(data, entry.size)
        row = {
            "width": decoded.image.width,
            "height": decoded.image.height,
            "upright": decoded.upright,
            "sha256": hashlib.sha256(data).hexdigest(),
            "listed_at": 1,
            "precision": "fp32",
            "prompts": [[5, 5]],
            "dropped": dict.fromkeys(DROP_RULES, 0) | {"low_score": 2},
            "masks": _table(entry.name, decoded.image.size, found.get(entry.name, [])),
        }
        row["appearance_model"] = None if row["masks"].appearance is None else "made up"
        rows.append(entry.row() | row)
    run.shards.append(rows)
    return folder


def _table(name, size, found):
    scores = [mask.get("score", 0.99 - place / 1000) for place, mask in enumerate(found)]
    columns = {"parents": np.array([mask.get("parent", NONE) for mask in found], int)}
    if found and "features" in found[0]:
        values = np.array([mask["features"] for mask in found], np.float32)
        columns |= {"feature_names": NAMES, "features": values}
    if found and "appearance" in found[0]:
        columns["appearance"] = np.array([mask["appearance"] for mask in found], np.int8)
    rles = [{"size": mask["size"], "counts": mask["counts"]} for mask in found]
    return MaskTable.of(name, size, "sam", rles, scores, **columns)


def tables_of(run):
    """Each labeled image's table, by name."""
    store = Run(run)
    return {table.image: table for table in store.shards.masks(store.progress().labeled)}


def labels_of(run):
    """The same as plain values, without the ids, which go by the name."""
    return {
        name: [(m.rle, m.score, m.features, np.asarray(m.appearance).tolist()) for m in table]
        for name, table in tables_of(run).items()
    }


def pictures_of(report):
    """What the report in this folder shows."""
    text = (report / "index.html").read_text().partition('type="application/json">')[2]
    return json.loads(text.partition("</script>")[0])
