"""Real weights on a real Ray, from photographs to metrics."""

import json
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from msgspec.structs import replace
from PIL import Image
from pycocotools.coco import COCO
from skimage import data
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sos_ray
from sos_ray import masks
from sos_ray.executor import session
from sos_ray.storage import Location
from sos_ray.store.run import Run
from sos_ray.store.verdicts import Sheet
from tests.support.tools import (
    RELEASED,
    annotation,
    box,
    dataset,
    labels_of,
    load,
    python,
    save,
    wait_for,
)

pytestmark = pytest.mark.slow

NAMES = ["astronaut.jpg", "coffee.jpg", "chelsea.jpg"]
SIZE = 320, 240
LIGHT = {"preset": "authors", "sam": "sam2-tiny", "min_score": 0.5}
SMALL = {"iterations": 1, "batch_size": 2, "short_side": 64}
SMALL |= {"mmdet_config": str(RELEASED / "tiny.py"), "mixed_precision": False}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for name in NAMES:
        Image.fromarray(getattr(data, name[:-4])()).resize(SIZE).save(folder / name)
    return folder


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    objects = [
        annotation(1, box(10, 10, 220, 230, SIZE)),
        annotation(2, box(90, 10, 130, 170, SIZE), 2, 2),
    ]
    return save(tmp_path_factory.mktemp("truth") / "a.json", dataset(objects, NAMES, SIZE))


def test_a_killed_driver_resumes_and_two_actors_agree_with_one(photos, tmp_path):
    words = ["-m", "sos_ray", "label", photos, "--json"]
    words += [f"--set={key}={value}" for key, value in LIGHT.items()]
    driver = psutil.Popen([sys.executable, *words, "--out", tmp_path / "one"])
    wait_for(lambda: list(tmp_path.glob("one/labels/*.parquet")))
    children = driver.children(recursive=True)
    driver.kill()
    summary = python(*words, "--out", tmp_path / "one").summary
    assert summary["labeled"] == 3 > summary["processed"] > 0
    python(*words, "--out", tmp_path / "two", "--set", "actors=2")
    assert labels_of(tmp_path / "one") == labels_of(tmp_path / "two")
    assert all(labels_of(tmp_path / "one").values())
    assert psutil.wait_procs(children, 120)[1] == []  # Ray's agents take a minute to give up


def test_two_workers_resume_after_one_is_killed(photos, truth, tmp_path):
    values = SMALL | {
        "iterations": 20,
        "workers": 2,
        "images_per_pass": 1,
        "checkpoint_every": 1,
        "log_every": 1,
    }
    values |= {"val_images": photos, "val_truth": truth}
    words = [sys.executable, "-m", "sos_ray", "train", truth, "--images", photos, "--json"]
    words += ["--out", tmp_path, *(f"--set={key}={value}" for key, value in values.items())]
    driver = psutil.Popen(words, stdout=subprocess.PIPE)
    wait_for(lambda: list(tmp_path.glob("checkpoints/*.pt")) or driver.poll() is not None)
    workers = [p for p in driver.children(True) if "RayTrainWorker" in " ".join(p.cmdline())]
    workers[0].send_signal(signal.SIGKILL)
    summary = json.loads(driver.communicate()[0])
    assert summary["resumed_from"] >= 1 and summary["losses"]["loss_mask"] > 0
    assert summary["worker_digests"] == [summary["worker_digests"][0]] * 2
    assert "ar100" in summary["validation"]
    board = EventAccumulator(str(next(tmp_path.glob("tensorboard/*")))).Reload()
    assert board.Scalars("train/loss")[-1].step == 20


@pytest.fixture(scope="class")
def one_ray():
    with session.kept_open():
        yield


@pytest.mark.usefixtures("one_ray")
class TestOnOneRay:
    def test_run_repeats_only_what_a_change_affects(self, photos, truth, tmp_path):
        files = {"images": photos, "annotations": truth, "test_images": photos, "truth": truth}
        content = {"out": str(tmp_path), "data": {key: str(value) for key, value in files.items()}}
        content |= {"label": LIGHT, "train": SMALL | {"tile": 240}, "merge": {"known": "voc"}}
        config = save(
            tmp_path / "a.yaml", content | {"predict": {"min_score": 0, "max_detections": 5}}
        )

        def worked(*changes):
            summary = sos_ray.run(config, changes)
            del summary["failures"]
            idle = [{"processed": 0}, {"trained": False}, {"skipped": True}]
            return [s for s, r in summary.items() if not any(i.items() <= r.items() for i in idle)]

        others = ["notes.json", "model/notes.txt", "model/checkpoints/a.pt", "stages/a.json"]
        for name in others:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text("mine")
        assert worked() == ["label", "merge", "train", "predict", "evaluate"]
        assert all((tmp_path / name).read_text() == "mine" for name in others)
        assert worked() == []
        assert worked("evaluate.known=voc") == ["evaluate"]
        assert worked("merge.max_per_image=1", "until=merge") == ["merge"]

        # A verdict that was given in a run of other settings counts too.
        own = Run(next(tmp_path.glob("labels/*")))
        other = Run.start(Location.of(tmp_path / "labels/zz-other"), own.manifest)
        sheet = Sheet.blank(NAMES[2], own.progress().labeled[NAMES[2]])
        other.verdicts.add([replace(sheet, finished=True)])
        assert worked("merge.max_per_image=1", "until=merge") == ["merge"]
        assert 3 not in {each["image_id"] for each in load(tmp_path / "merged.json")["annotations"]}

        results = COCO(truth).loadRes(load(tmp_path / "results.json")).imgToAnns[2]
        direct = sos_ray.Detector.load(tmp_path / "model", min_score=0, max_detections=5)
        assert direct.tile == 240
        rles = [found.rle for found in direct(photos / "coffee.jpg")]
        assert rles and masks.iou(rles, [r["segmentation"] for r in results]).max(1).min() > 0.9

        plain_sam = sos_ray.run(config, ["method=sam"])
        assert list(plain_sam) == ["label", "predict", "evaluate", "failures"]
        assert plain_sam["predict"]["detections"] == sum(
            map(len, labels_of(plain_sam["label"]["run"]).values())
        )
        plain = sos_ray.run(config, ["method=mask-rcnn", "until=merge"])
        assert plain["merge"]["annotations"] == 1

    def test_other_pixels_and_a_repaired_image_are_done_again(self, tmp_path):
        photos = shutil.copytree(RELEASED / "photos", tmp_path / "photos")
        files = {"images": photos, "test_images": photos, "annotations": RELEASED / "mine.json"}
        content = {"method": "mask-rcnn", "data": {k: str(file) for k, file in files.items()}}
        content["train"] = SMALL
        config = save(tmp_path / "a.yaml", content | {"out": str(tmp_path / "out")})
        (photos / "late.jpg").write_bytes(b"half")
        assert list(sos_ray.run(config)["failures"]) == ["late.jpg"]
        assert sos_ray.run(config)["predict"]["skipped"]

        shutil.copy(photos / "coffee.jpg", photos / "late.jpg")
        (photos / "coffee.jpg").touch()
        again = sos_ray.run(config)
        assert not again["failures"] and not again["train"]["trained"]
        shutil.copy(photos / "astronaut.jpg", photos / "coffee.jpg")
        assert sos_ray.run(config, ["until=train"])["train"]["trained"]
        assert (tmp_path / "out/model/previous/model.safetensors").is_file()

    def test_a_study_encodes_each_image_once(self, photos, truth, tmp_path, caplog):
        caplog.set_level("INFO", "sos_ray")
        study = {"priors": ["gt", "unet"], "vary": {"merge.max_per_image": [1, 10]}}
        content = {"out": str(tmp_path), "data": {"images": str(photos), "annotations": str(truth)}}
        content |= {"label": LIGHT | {"prompts": 4}, "merge": {"known": "voc"}}
        content |= {"study": study | {"unet": {"iterations": 2, "batch_size": 2}}}
        arms = sos_ray.study(save(tmp_path / "a.yaml", content))["arms"]
        assert len(arms) == 4 and len(list(tmp_path.glob("labels/*"))) == 2
        assert caplog.text.count("actor(s)") == 1
        counts = {name: arm["pseudo"] for name, arm in arms.items()}
        assert counts["gt max_per_image=1"] == 1  # one image has an unknown object
        assert counts["unet max_per_image=1"] == 3 < counts["unet max_per_image=10"]
        assert "gt max_per_image=1 |" in (tmp_path / "study.md").read_text()
        assert "<svg" in (tmp_path / "study.svg").read_text()

    def test_bottom_up_trains_labels_and_merges(self, photos, truth, tmp_path):
        model, run = tmp_path / "model", tmp_path / "run"
        trained = sos_ray.train(
            truth, photos, model, preset="bottom-up", iterations=3, batch_size=2
        )
        assert trained["losses"].keys() >= {"attraction", "repulsion", "segmentation"}
        one = save(tmp_path / "one.json", dataset([], NAMES[:1], SIZE))
        labeled = sos_ray.label(photos, run, one, preset="bottom-up", model=model, min_score=0)
        assert labeled["labeled"] == 1
        counts = [
            sos_ray.merge(run, tmp_path / "out.json", levels=levels)["pseudo"]
            for levels in ("wholes", "parts", "both")
        ]
        assert counts[0] + counts[1] == counts[2] and min(counts) > 0
        with pytest.raises(sos_ray.InputError, match="is a bottom-up model"):
            sos_ray.predict(model, photos, tmp_path / "results.json")
