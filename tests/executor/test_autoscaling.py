"""Submitted jobs against Ray's real autoscaler. The GPUs are logical, and the model a stand-in."""

import contextlib
import json
import os
import re

import pytest

from sos_ray.config import files
from sos_ray.executor.session import private_environment
from tests.support.autoscaler import Autoscaler, summary
from tests.support.tools import RELEASED, ROOT, labels_of, make_pool, python, wait_for

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def autoscaler(most, least=0):
    with (
        private_environment() as variables,
        contextlib.closing(Autoscaler(variables, least, most)) as cluster,
    ):
        yield cluster


def label(images, out, **options):
    shipped = {"device": files.load(ROOT / "configs/scheduled.yaml").label.device}
    options = shipped | {"batch_size": 1, "images_per_task": 1, "commit_seconds": 0} | options
    return "-m", "benchmarks.standin", images, out, json.dumps(options)


def test_a_job_grows_from_zero_to_three_workers_and_outlives_them_all(tmp_path):
    images, log, trace = make_pool(tmp_path / "pool", 80), tmp_path / "log", tmp_path / "trace"
    trace.mkdir()
    with autoscaler(3) as cluster:
        assert cluster.workers() == []
        words = label(images, tmp_path / "run", actors=5, seconds=0.6, trace=str(trace))
        job = cluster.submit(log, *words)
        wait_for(lambda: len(os.listdir(trace)) == 3 or job.poll() is not None)
        wait_for(lambda: any(tmp_path.glob("run/labels/*.parquet")) or job.poll() is not None)
        assert len(cluster.workers()) == 3, log.read_text()
        for worker in cluster.workers():
            cluster.lose(worker)
        assert job.wait(900) == 0, log.read_text()
    assert "Waiting for a node with a GPU, for up to 20 minutes" in log.read_text()
    assert "No available node types" not in log.read_text()
    assert len(os.listdir(trace)) > 3 and summary(log)["failed"] == 0
    python(*label(images, tmp_path / "undisturbed", device="cpu", images_per_task=40))
    assert labels_of(tmp_path / "run") == labels_of(tmp_path / "undisturbed") != {}


def test_training_goes_from_two_workers_to_one_and_back(tmp_path):
    values = {"mmdet_config": RELEASED / "tiny.py", "mixed_precision": False, "short_side": 64}
    values |= {"batch_size": 2, "images_per_pass": 1, "workers": 2, "device": "cpu"}
    values |= {"iterations": 100_000, "checkpoint_every": 5, "log_every": 5}
    words = [ROOT / "jobs/train.py", RELEASED / "mine.json", "--images", RELEASED / "photos"]
    words += ["--out", tmp_path / "model", *(f"--set={key}={v}" for key, v in values.items())]
    log = tmp_path / "log"

    def trains_on(count, after):
        """The step at which `count` workers began, once they are past a checkpoint.

        New nodes on one machine print old lines again, so it goes by the steps and not by order.
        """

        def begun():
            assert job.poll() is None, log.read_text()
            text = log.read_text().replace("beginning on", "after step 0, on")
            starts = [int(n) for n in re.findall(rf"after step (\d+), on {count} worker", text)]
            latest = max(map(int, re.findall(r": step (\d+)/", text)), default=0)
            return [start for start in starts if after < start < latest - 10]

        return wait_for(begun)[-1]

    with autoscaler(2, least=2) as cluster:
        wait_for(lambda: len(cluster.workers()) == 2)
        job = cluster.submit(log, *words)
        step = trains_on(2, after=-1)
        with cluster.paused():
            cluster.lose(cluster.workers()[0])
            step = trains_on(1, after=step)
        assert trains_on(2, after=step) > step > 0
        job.kill()


@pytest.mark.parametrize("lost", ["never there", "before any result"])
def test_a_request_that_cannot_be_met_ends_with_a_message(lost, tmp_path):
    images, log, trace = make_pool(tmp_path / "pool", 60), tmp_path / "log", tmp_path / "trace"
    trace.mkdir()
    options, workers = (
        {"wait_minutes": 0.1, "trace": str(trace), "seconds": 600},
        int(lost != "never there"),
    )
    with autoscaler(workers, least=workers) as cluster:
        wait_for(lambda: len(cluster.workers()) == workers)
        job = cluster.submit(log, *label(images, tmp_path / "run", **options))
        wait_for(lambda: os.listdir(trace) or job.poll() is not None)
        with cluster.paused():
            for worker in cluster.workers():
                cluster.lose(worker)
            assert job.wait(300) == 1
    said = log.read_text()
    assert (
        f"sos-ray: no node with a GPU joined the cluster in {options['wait_minutes']} min" in said
    )
    assert "exit code 1" in said and len(os.listdir(trace)) == workers
