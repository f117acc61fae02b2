"""A growing pool on a real local Ray. A stand-in takes the models' place."""

import os
import shutil

import pytest

import sos_ray
from benchmarks.standin import label
from sos_ray.errors import InputError
from sos_ray.executor import session
from tests.support.tools import ROOT, annotation, box, dataset, labels_of, load, make_pool, save

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def one_ray():
    with pytest.MonkeyPatch.context() as patch, session.kept_open():
        patch.setenv("PYTHONPATH", str(ROOT))
        yield


def merged_ids(run):
    sos_ray.merge(run, run.parent / "merged.json")
    return {i["file_name"]: i["id"] for i in load(run.parent / "merged.json")["images"]}


def test_a_pool_that_grows_changes_and_vanishes(tmp_path, monkeypatch):
    folder, run = make_pool(tmp_path / "pool", ["b.png", "c.png", "d.png"]), tmp_path / "run"
    assert label(folder, run)["processed"] == 3
    ids, before = merged_ids(run), labels_of(run)

    make_pool(folder, ["a.png"])
    shutil.copy(folder / "a.png", folder / "c.png")
    (folder / "d.png").unlink()
    assert label(folder, run)["processed"] == 2
    assert merged_ids(run).keys() == {"a.png", "b.png", "c.png"}
    assert merged_ids(run)["b.png"] == ids["b.png"]
    after = labels_of(run)
    assert after["b.png"] == before["b.png"] and after["c.png"] == after["a.png"] != before["c.png"]

    monkeypatch.setattr(session, "connected", None)
    os.utime(folder / "b.png", (1, 1))
    assert label(folder, run)["processed"] == 0
    with pytest.raises(InputError, match="seed was 0, and is now 1"):
        label(folder, run, seed=1)
    shutil.rmtree(folder)
    for cause in ("is not a folder", "holds no images"):
        with pytest.raises(InputError, match=cause):
            label(folder, run)
        folder.mkdir(exist_ok=True)
    assert labels_of(run) == after


def test_bad_images_fail_alone_and_keep_their_originals(tmp_path):
    names = ["good.png", "small.png", "cut.png", "empty.png", "gone.png", "phone.heic"]
    folder, run = make_pool(tmp_path / "pool", names[:3]), tmp_path / "run"
    make_pool(folder, ["small.png"], (32, 24))
    (folder / "cut.png").write_bytes((folder / "cut.png").read_bytes()[:200])
    for name in ("empty.png", "phone.heic"):
        (folder / name).touch()
    objects = [annotation(n, box(0, 0, 3, 3), n) for n in range(1, 7)]
    file = save(tmp_path / "a.json", dataset(objects, names))
    summary = label(folder, run, file)
    causes = ["32 x 24", "damaged", "empty", "missing", "not read"]
    assert summary["labeled"] == 1
    assert all(c in summary["failures"][n] for n, c in zip(names[1:], causes, strict=True))
    assert sos_ray.merge(run, tmp_path / "out.json", file)["originals"] == 6

    make_pool(folder, names[1:5])
    assert label(folder, run, file)["failures"].keys() == {"phone.heic"}


def test_more_examples_redo_nothing_unless_asked(tmp_path):
    folder, run = make_pool(tmp_path / "pool", ["a.png", "b.png"]), tmp_path / "run"
    objects = [annotation(n, box(0, 0, 9, 9), n) for n in (1, 2)]
    few, more = (
        save(tmp_path / f"{n}.json", dataset(objects[:n], ["a.png", "b.png"])) for n in (1, 2)
    )

    def done(**values):
        summary = label(folder, run, **values)
        return summary["processed"], summary["searched_before_these_examples"]

    assert done(examples=few) == (2, 0)
    make_pool(folder, ["c.png"])
    assert done(examples=more) == (1, 2)
    assert done(examples=more, search_again=True) == (2, 0)
    assert done(examples=more, search_again=True) == (0, 0)
