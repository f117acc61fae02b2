"""No command replaces or deletes a file that sos-ray did not write, or that was edited since."""

import json
import os
import shutil
from contextlib import suppress

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from PIL import Image

import sos_ray
from sos_ray.errors import InputError
from sos_ray.executor import session
from sos_ray.outputs import Output, OutputFile
from sos_ray.storage import Location
from tests.support.tools import RELEASED, SEEDS, cli, contents, load, make_pool, picture, save

COMMANDS = {
    "merged.json": "merge authors --annotations mine.json",
    "polygons.json": "export merged.json",
    "converted.json": "convert mine.json",
    "yolo": "export merged.json --format yolo --images photos",
    "report": "report authors --images photos",
}
RAY_COMMANDS = [
    "label photos --preset fast",
    "train mine.json --images photos --set mmdet_config=tiny.py",
    "predict experiment/model photos",
    "run experiment.yaml",
    "study experiment.yaml --set study.priors=[dino] --set data.truth=null",
    "demo",
]
OUR_NAMES = (
    "merged.json results.json metrics.json model.json model.safetensors index.html data.yaml "
    "train.txt val.txt manifest.json pool.json study.json study.md study.svg labels/coffee.txt "
    "labels/other.txt labels/1-a.parquet images/coffee.jpg images/coffee.png images/other.jpg "
    "assets/histograms.svg assets/image-1.jpg assets/image-logo.png previous/model.safetensors "
    "model/model.json stages/merged.json overlays/coins.png report/index.html run/pool.json "
    "checkpoints/a.pt rankers/a.json labels assets images model"
).split()


class RayWasNeededError(Exception):
    pass


def no_ray(meanwhile=None):
    raise RayWasNeededError


def foreign_tree(folder, rng):
    """Files of somebody's, under the names that sos-ray uses. Returns a place to aim at."""
    texts = [b"mine", b"{}", b"[1]", b"", (RELEASED / "mine.json").read_bytes()]
    for name in rng.choice(OUR_NAMES, rng.integers(1, 6), replace=False):
        with suppress(OSError):  # where one name is another's folder
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(texts[rng.integers(len(texts))])
    return folder if rng.random() < 0.6 else folder / rng.choice(sorted(contents(folder)))


@settings(max_examples=25)
@given(seed=SEEDS)
@pytest.mark.parametrize("command", [*COMMANDS.values(), *RAY_COMMANDS])
def test_foreign_files_stay_intact(command, seed, released, tmp_path_factory, monkeypatch):
    """Those that need Ray go as far as its start. `test_end_to_end` takes them to their end."""
    monkeypatch.setattr(session, "connected", no_ray)
    monkeypatch.setattr("sos_ray.stages.recipe.Recipe.fetch", lambda self: None)
    tree = tmp_path_factory.mktemp("tree")
    out, before = foreign_tree(tree, np.random.default_rng(seed)), contents(tree)
    with suppress(RayWasNeededError):
        assert cli(*command.split(), "--out", out).exit_code in (0, 2)
    assert contents(tree).items() >= before.items()


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (RAY_COMMANDS[1], "model.json"),
        (RAY_COMMANDS[3], "metrics.json"),
        (RAY_COMMANDS[3], "results.json"),
        (RAY_COMMANDS[3], "model/model.json"),
        (RAY_COMMANDS[4], "study.md"),
        ("demo", "overlays/coins.png"),
        ("demo", "report/index.html"),
        (COMMANDS["yolo"], "images/coffee.jpg"),
        (COMMANDS["report"], "index.html"),
    ],
)
def test_a_refusal_comes_before_the_work(command, name, released, monkeypatch):
    monkeypatch.setattr(session, "connected", no_ray)
    (released / "out" / name).parent.mkdir(parents=True)
    (released / "out" / name).write_text("{}")
    done = cli(*command.split(), "--out", "out")
    assert (
        done.exit_code == 2 and name in done.stderr and contents(released / "out") == {name: b"{}"}
    )


@pytest.mark.parametrize("out", ["mine.json", "photos/coffee.jpg", "experiment.yaml", "/dev/null"])
@pytest.mark.parametrize("command", ["merge authors", RAY_COMMANDS[2]])
def test_a_file_of_the_users_is_no_output(command, out, released):
    before = contents(released)
    assert cli(*command.split(), "--out", out).exit_code == 2 and contents(released) == before


EDITS = {
    "merged.json": ("merged.json", b'"pseudo object"', b'"nut"'),
    "polygons.json": ("polygons.json", b"[[55,35", b"[[56,35"),
    "converted.json": ("converted.json", b'"cup"', b'"mug"'),
    "yolo": ("yolo/labels/coffee.txt", b"0 0.2", b"1 0.35 0.1 0.2"),
    "report": ("report/index.html", b"</body>", b"<p>Note</p></body>"),
}


@pytest.mark.parametrize("out", COMMANDS)
@pytest.mark.parametrize("reruns", [0, 2])
def test_own_output_is_replaced_until_it_is_edited(out, reruns, released):
    """With no rerun, the output is the released version's."""
    for _ in range(reruns):
        assert cli(*COMMANDS[out].split(), "--out", out).exit_code == 0
    name, old, new = EDITS[out]
    text = (released / name).read_bytes().replace(b"[[55, 35", b"[[55,35")
    assert old in text
    (released / name).write_bytes(text.replace(old, new, 1))
    before = contents(released)
    done = cli(*COMMANDS[out].split(), "--out", out)
    assert done.exit_code == 2 and name in done.stderr and contents(released) == before


def test_a_released_file_that_lost_a_line_is_refused_and_an_untouched_one_is_copied(released):
    lines = (before := (released / "merged.json").read_bytes()).splitlines(keepends=True)
    (released / "less.json").write_bytes(b"".join(lines[:-2] + lines[-1:]))
    assert cli(*COMMANDS["merged.json"].split(), "--out", "less.json").exit_code == 2
    sos_ray.merge("authors", "merged.json", "mine.json", max_per_image=1)
    (copies,) = released.glob(".sos-ray/files/merged.json/*.zip")
    assert before in copies.read_bytes()


def test_the_released_results_and_model_are_ours(released, monkeypatch):
    monkeypatch.setattr(session, "connected", no_ray)
    with pytest.raises(RayWasNeededError):
        sos_ray.predict("experiment/model", "photos", "experiment/results.json")
    with pytest.raises(RayWasNeededError):
        sos_ray.train("mine.json", "photos", "experiment/model", mmdet_config="tiny.py")


@pytest.mark.parametrize("in_place_first", [True, False])
def test_yolo_spares_photographs_and_what_was_added_by_hand(in_place_first, released):
    first = shutil.copytree("photos", "data/images") if in_place_first else "photos"
    sos_ray.export("merged.json", "data", first, format="yolo")
    make_pool(released / "data/images", ["added.png"])
    (released / "data/labels/added.txt").write_text("0 0.1 0.1 0.9 0.1 0.5 0.9\n")
    sos_ray.export("merged.json", "data", "data/images", format="yolo")
    assert len(os.listdir("data/images")) == 3

    other = {"images": [{"id": 1, "file_name": "new.png"}]}
    sos_ray.export(
        save(released / "b.json", other),
        "data",
        make_pool(released / "more", ["new.png"]),
        format="yolo",
    )
    own = {"astronaut.jpg", "coffee.jpg"} if in_place_first else set()
    assert set(os.listdir("data/images")) == {"added.png", "new.png", *own}
    assert set(os.listdir("data/labels")) == {"added.txt", "new.txt"}


def test_a_released_yolo_export_keeps_what_was_done_to_it(released):
    label, description = released / "yolo/labels/coffee.txt", released / "yolo/data.yaml"
    shutil.copy(label, "yolo/labels/mine.txt")
    edits = {label: label.read_text().split("\n", 1)[1]}
    edits[description] = description.read_text().replace("val: images", "val: ../mine")
    for file, edited in edits.items():
        before = file.read_text()
        file.write_text(edited)
        assert cli(*COMMANDS["yolo"].split(), "--out", "yolo").exit_code == 2
        file.write_text(before)
    sos_ray.export("merged.json", "yolo", "photos", format="yolo")
    assert os.path.exists("yolo/labels/mine.txt")


def test_a_released_exports_plain_copy_of_a_deep_image_is_converted(released):
    data = imagecodecs.png_encode(np.array(picture(), np.uint16) * 16)
    for folder in ("photos", "yolo/images"):
        (released / folder / "deep.png").write_bytes(data)
    file = save(released / "a.json", {"images": [{"id": 1, "file_name": "deep.png"}]})
    assert sos_ray.export(file, "yolo", "photos", format="yolo")["images_converted"] == 1
    assert np.array_equal(Image.open("yolo/images/deep.png"), picture())


def test_the_copy_of_an_image_that_went_missing_stays(released):
    sos_ray.export("merged.json", "new", "photos", format="yolo")
    os.remove("photos/coffee.jpg")
    assert sos_ray.export("merged.json", "new", "photos", format="yolo")["failed"] == 1
    assert {"images/coffee.jpg", "labels/coffee.txt"} <= contents("new").keys()


def test_a_link_is_written_through_and_stays(released):
    sos_ray.merge("authors", "real.json")
    os.symlink("real.json", "link.json")
    sos_ray.merge("authors", "link.json", max_per_image=0)
    assert os.path.islink("link.json") and load("real.json")["annotations"] == []


def test_an_edit_during_the_work_is_not_lost(tmp_path):
    target = OutputFile(tmp_path / "a.json")
    (tmp_path / "a.json").write_text("mine")
    with pytest.raises(InputError, match="exists"):
        target.write(b"ours")
    assert (tmp_path / "a.json").read_text() == "mine"


def test_neither_overlapping_jobs_nor_a_crash_disown_a_file(tmp_path):
    OutputFile(tmp_path / "a").write(b"0")
    first, second = OutputFile(tmp_path / "a"), OutputFile(tmp_path / "a")
    first.write(b"1")
    second.write(b"2")
    OutputFile(tmp_path / "a").write(b"3")
    assert len(list(tmp_path.glob(".sos-ray/files/a/*"))) == 1

    names = [f"{n}.txt" for n in range(700)]
    with pytest.raises(KeyboardInterrupt), Output(Location.of(tmp_path), "many") as output:
        for name in names:
            output.write(name, json.dumps(name).encode())
        raise KeyboardInterrupt
    assert 0 < len(list(tmp_path.glob("*.txt"))) < 700
    Output(Location.of(tmp_path), "many").check(names)
