"""Each fault ends with the annotations of an undisturbed run. The models are a stand-in."""

import json
import os
import random
import signal
import subprocess
import sys
import time

import pyarrow.parquet
import pytest
from PIL import Image
from skimage import data

import sos_ray
from sos_ray.storage import Location
from tests.support.servers import BIN, SECRET, free_ports, kill_tree
from tests.support.tools import RELEASED, ROOT, labels_of, make_pool, python, wait_for

pytestmark = pytest.mark.slow

COUNT = 24


def words(images, out, options):
    options = {"commit_seconds": 0} | options
    return ["-m", "benchmarks.standin", str(images), str(out), json.dumps(options)]


def finish(cluster, images, out, code=0, **options):
    return python(*words(images, out, options), env=cluster.env, code=code)


def begin(cluster, images, out, **options):
    command = [sys.executable, *words(images, out, options)]
    return subprocess.Popen(command, env=cluster.env, cwd=ROOT, stdout=subprocess.DEVNULL)


def has_rows(run):
    return any(file.name.endswith(".parquet") for file in (Location.of(run) / "labels").files())


def assert_whole(run, expected):
    assert labels_of(run) == expected
    filesystem, path = (Location.of(run) / "labels").arrow()
    names = pyarrow.parquet.read_table(path, filesystem=filesystem)["file_name"].to_pylist()
    assert len(names) == len(set(names)) == COUNT


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return make_pool(tmp_path_factory.mktemp("pool"), COUNT)


@pytest.fixture(scope="module")
def expected(cluster, images, tmp_path_factory):
    run = tmp_path_factory.mktemp("undisturbed")
    assert finish(cluster, images, run).summary["labeled"] == COUNT
    return labels_of(run)


@pytest.fixture(scope="module")
def remote_images(s3, images):
    for file in images.iterdir():
        (Location.of("s3://bucket/images") / file.name).write(file.read_bytes())
    return "s3://bucket/images"


def test_submitted_jobs_label_merge_and_train_on_s3(cluster, tmp_path):
    for name in ("coffee", "chelsea"):
        Image.fromarray(getattr(data, name)()).save(tmp_path / f"{name}.jpg")
        Location.of(f"s3://bucket/photos/{name}.jpg").write((tmp_path / f"{name}.jpg").read_bytes())
    config = {
        "out": "s3://bucket/out",
        "data": {"images": "s3://bucket/photos"},
        "label": {"preset": "authors", "sam": "sam2-tiny", "min_score": 0.5},
        "train": {"iterations": 1, "batch_size": 2, "images_per_pass": 1, "short_side": 96},
    }
    config["train"] |= {"mmdet_config": str(RELEASED / "tiny.py"), "mixed_precision": False}
    Location.of("s3://bucket/job.yaml").write(json.dumps(config).encode())
    address = f"http://127.0.0.1:{cluster.dashboard}"
    done = subprocess.run(
        [
            *(BIN / "ray", "job", "submit", f"--address={address}", "--runtime-env=jobs/env.yaml"),
            *("--", "python", "jobs/run.py", "s3://bucket/job.yaml", "--json"),
        ],
        env=cluster.env,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    summary = json.loads(next(line for line in done.stdout.splitlines() if line.startswith('{"')))
    assert summary["label"]["labeled"] == 2
    assert summary["merge"]["pseudo"] == summary["train"]["pseudo"] > 0
    assert len(summary["train"]["worker_digests"]) == 2
    assert "label: 2/2 images" in done.stdout and "\r" not in done.stdout
    out = Location.of("s3://bucket/out")
    texts = [(out / file.name).read() for file in out.files() if file.size < 1e6]
    assert not any(SECRET.encode() in text for text in [*texts, done.stdout.encode()])
    assert sos_ray.Detector.load(out / "model", min_score=0)(tmp_path / "coffee.jpg") is not None


def test_one_actors_failed_download_does_not_end_the_job(cluster, images, expected, tmp_path):
    done = finish(cluster, images, tmp_path / "run", offline=str(tmp_path / "mark"), seconds=0.1)
    assert "Trying again" in done.stderr
    assert_whole(tmp_path / "run", expected)


def test_a_hub_or_a_store_that_is_away_is_exit_1(cluster, images, tmp_path):
    options = {"offline": str(tmp_path / "mark"), "all_offline": True}
    done = finish(cluster, images, tmp_path / "run", code=1, **options)
    assert "sos-ray: the weights could not be" in done.stderr and "Traceback" not in done.stderr
    away = f"s3://bucket/run?scheme=http&endpoint_override=127.0.0.1:{free_ports(1)[0]}"
    assert "cannot be reached" in finish(cluster, images, away, code=1).stderr


def test_a_folder_that_workers_cannot_see_is_named(cluster, images, tmp_path):
    # Each process has its own /proc/self, so this path exists for the driver alone.
    private = f"/proc/self/cwd/{images.name}"
    done = python(*words(private, tmp_path, {}), env=cluster.env, code=2, cwd=images.parent)
    assert "is not visible on the worker node" in done.stderr


def test_a_killed_actor(cluster, images, expected, tmp_path):
    (trace := tmp_path / "actors").mkdir()
    driver = begin(cluster, images, tmp_path / "run", seconds=0.2, trace=str(trace))
    os.kill(int(wait_for(lambda: os.listdir(trace))[0]), signal.SIGKILL)
    assert driver.wait() == 0
    assert_whole(tmp_path / "run", expected)


def test_an_image_that_always_kills_its_actor(cluster, images, expected, tmp_path):
    done = finish(cluster, images, tmp_path, code=3, deadly="005.png", images_per_task=4)
    assert done.summary["failures"] == {"005.png": "its actor died 3 times on it"}
    assert_whole(tmp_path, {name: masks for name, masks in expected.items() if name != "005.png"})


def test_running_out_of_memory_shrinks_the_batch(cluster, images, expected, tmp_path):
    finish(cluster, images, tmp_path, batch_size=8, largest_batch=2, actors=1)
    assert_whole(tmp_path, expected)


def test_overlapping_runs(cluster, images, expected, tmp_path):
    drivers = [begin(cluster, images, tmp_path, seconds=0.1) for _ in range(2)]
    assert [driver.wait() for driver in drivers] == [0, 0]
    assert finish(cluster, images, tmp_path).summary["processed"] == 0
    assert_whole(tmp_path, expected)


def test_a_driver_killed_at_10_moments(cluster, images, expected, tmp_path):
    rng, counts = random.Random(0), set()
    for turn in range(10):
        shards = set(tmp_path.glob("labels/*.parquet"))
        driver = begin(cluster, images, tmp_path, seconds=0.4)
        if turn % 5 == 4:  # the others mostly die as they start
            wait_for(
                lambda d=driver, s=shards: (
                    set(tmp_path.glob("labels/*.parquet")) - s or d.poll() is not None
                )
            )
        time.sleep(rng.uniform(0, 0.5 if turn % 5 == 4 else 2.5))
        driver.kill()
        driver.wait()
        counts.add(len(labels_of(tmp_path)) if (tmp_path / "manifest.json").exists() else 0)
    assert any(0 < count < COUNT for count in counts)
    finish(cluster, images, tmp_path)
    assert_whole(tmp_path, expected)


def test_a_full_disk(cluster, images, expected, tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", tmp_path]).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        done = finish(cluster, images, tmp_path, code=1)
        assert "No space left" in done.stderr and "Traceback" not in done.stderr
        assert 0 < len(labels_of(tmp_path)) < COUNT and not list(tmp_path.rglob("*.partial"))
        subprocess.run(["mount", "-o", "remount,size=10m", tmp_path], check=True)
        finish(cluster, images, tmp_path)
        assert_whole(tmp_path, expected)
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_restarted_s3_server(cluster, s3, remote_images, expected):
    run = "s3://bucket/restarted"
    driver = begin(cluster, remote_images, run, seconds=0.3)
    wait_for(lambda: has_rows(run))
    kill_tree(s3.process)
    assert driver.poll() is None
    s3.start()
    assert driver.wait() == 0
    assert_whole(run, expected)


def test_a_killed_node(cluster, images, expected, tmp_path):
    (trace := tmp_path / "actors").mkdir()
    driver = begin(cluster, images, tmp_path / "run", seconds=0.4, trace=str(trace))
    wait_for(lambda: len(os.listdir(trace)) == 2)
    kill_tree(cluster.workers.pop())
    assert driver.wait() == 0
    assert_whole(tmp_path / "run", expected)
