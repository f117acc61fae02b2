"""What version 0.1.0 stored opens whole, and the same seeds still give the same masks."""

import shutil
from dataclasses import replace

import imagecodecs
import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet

import sos_ray
from sos_ray import masks
from sos_ray.config import files
from sos_ray.curation.ranker import Ranker
from sos_ray.executor import session
from sos_ray.formats import images
from sos_ray.stages.experiment import run_folder
from sos_ray.stages.recipe import Recipe
from sos_ray.storage import Location
from sos_ray.store import migrations
from sos_ray.store.run import Run
from tests.support.tools import contents, load, picture, save, tables_of

FAST = "experiment/labels/eee91074d4ff5ff063cd"
SETTINGS = {
    "authors": {"preset": "authors", "sam": "vit-b", "precision": "fp32"},
    FAST: {"preset": "fast", "precision": "fp32"},
}


@pytest.mark.parametrize(
    ("run", "values", "merged"),
    [
        ("authors", {"annotations": "mine.json"}, "merged.json"),
        (FAST, {"annotations": "mine.json"}, "experiment/merged.json"),
        ("bottom-up", {"levels": "both"}, "bottom-up.json"),
    ],
)
def test_a_run_merges_as_it_is_and_to_the_same_bytes(run, values, merged, released):
    before = contents(run)
    assert sos_ray.merge(run, "new.json", clean=False, **values)["pseudo"] > 0
    assert (released / "new.json").read_bytes() == (released / merged).read_bytes()
    assert sos_ray.status(run)["labeled"] == 2 and contents(run) == before

    as_stored = tables_of(run)
    Run(run).shards.compact()
    assert not contents(run).keys() & {name for name in before if name.endswith(".parquet")}
    sos_ray.merge(run, "new.json", clean=False, **values)
    assert (released / "new.json").read_bytes() == (released / merged).read_bytes()
    assert all(list(table) == list(as_stored[name]) for name, table in tables_of(run).items())


def test_a_ranker_loads_and_a_fitted_one_is_still_used(released):
    (file,) = (released / FAST).glob("rankers/*.json")
    stored = Ranker.read(Location.of(file))
    assert [term.weight for term in stored.features.values()] == load(file)["weights"]
    assert stored.offset == migrations.SHIPPED_OFFSETS_1[True]
    save(file, load(file) | {"origin": "fitted", "classes": ["cup"], "offset": 99})
    summary = sos_ray.merge(FAST, "new.json", "mine.json")
    assert summary["ranker"] == "fitted" and "low_objectness" not in summary["dropped"]


def test_the_model_gives_the_same_results(released):
    detector = sos_ray.Detector.load("experiment/model", max_detections=3)
    stored = [r for r in load("experiment/results.json") if r["file_name"] == "coffee.jpg"]
    found = detector("photos/coffee.jpg")
    assert [m.score for m in found] == pytest.approx([r["score"] for r in stored], abs=1e-4) != []
    assert (
        masks.iou([m.rle for m in found], [r["segmentation"] for r in stored]).max(1).min() > 0.98
    )


def test_a_model_is_not_trained_again_for_a_new_version(released, monkeypatch):
    monkeypatch.setattr(session, "connected", None)
    (released / "experiment/model/model.safetensors").touch()  # it is younger than its images
    values = files.load("experiment.yaml").train.model_dump()
    assert not sos_ray.train("experiment/merged.json", "photos", "experiment/model", **values)[
        "trained"
    ]


def test_run_finds_its_old_label_folder(released):
    settings, labels = files.load("experiment.yaml").label, Location.of("experiment/labels")
    assert run_folder(labels, Recipe.of(settings)) == Location.of(FAST)
    assert not run_folder(labels, Recipe.of(settings.changed({"seed": 1}))).is_folder()


@pytest.mark.parametrize(
    ("factor", "bands", "misread"), [(16, 3, True), (257, 3, False), (16, 1, False)]
)
def test_only_a_picture_that_was_misread_is_labeled_again(factor, bands, misread):
    deep = np.array(picture(), np.uint16)[..., :bands].squeeze() * np.uint16(factor)
    assert migrations.was_misread(imagecodecs.png_encode(deep)) == misread


@pytest.mark.slow
@pytest.mark.parametrize("run", SETTINGS)
def test_a_run_resumes_and_gains_the_vectors_that_labeling_anew_gives(run, released, monkeypatch):
    before, settings = tables_of(run), SETTINGS[run]
    proposer = sos_ray.Labeler.load(**settings, adaptive_search=False).proposer
    image = proposer.segmenter.prepare(images.from_source("photos/coffee.jpg"), "coffee.jpg")
    ((anew,),) = proposer.label([image])
    old = before["coffee.jpg"]
    # Another processor may round otherwise, and so move a pixel.
    assert masks.iou(anew.table.rles, old.rles).diagonal() == pytest.approx(
        [1] * len(old), abs=0.01
    )
    assert anew.table.scores == pytest.approx(old.scores, abs=2e-4)
    assert old.features is None or anew.table.features == pytest.approx(old.features, abs=0.02)

    monkeypatch.setattr("sos_ray.stages.label._label", None)  # no SAM
    summary = sos_ray.label("photos", run, **settings)
    assert (summary["processed"], summary["vectors_added"], summary["labeled"]) == (0, 2, 2)
    after = tables_of(run)
    assert all(list(replace(after[n], appearance=None)) == list(before[n]) for n in before)
    assert (after["coffee.jpg"].directions * anew.table.directions).sum(1).min() > 0.999
    assert load(f"{run}/manifest.json")["format_version"] == 2
    rows = pd.read_parquet(f"{run}/labels")
    assert len(rows) == 2 and len(rows.masks[0][0]["appearance"]) == 384
    assert len({parquet.read_schema(f) for f in (released / run).glob("labels/*")}) == 1

    monkeypatch.setattr(session, "connected", None)
    shutil.move("photos", "moved")
    assert sos_ray.label("moved", run, **settings)["vectors_added"] is None
