"""Machines that differ from a developer's, and jobs that are stopped. Ray is real."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from functools import partial

import pytest
import torch
from safetensors.torch import load_file

import sos_ray
from sos_ray.compute import hardware
from sos_ray.errors import InputError
from tests.support.servers import kill_tree
from tests.support.tools import (
    RELEASED,
    ROOT,
    labels_of,
    loopback_only,
    make_pool,
    program,
    python,
    wait_for,
)

TRAIN = ["-m", "sos_ray", "train", RELEASED / "mine.json", "--images", RELEASED / "photos"]
TRAIN += ["--json", f"--set=mmdet_config={RELEASED / 'tiny.py'}", "--set=batch_size=1"]
TRAIN += ["--set=short_side=64", "--set=mixed_precision=false"]  # oneDNN's bf16 needs wider layers


@pytest.mark.parametrize(
    ("said", "remedy"),
    [
        ("CUDA error: no kernel image is available for execution on the device", "earlier CUDA"),
        ("The NVIDIA driver on your system is too old (found version 12020).", "NVIDIA driver"),
    ],
)
def test_a_gpu_that_fails_its_first_operation(said, remedy, monkeypatch, caplog):
    def fail(*_, **__):
        raise RuntimeError(said)

    monkeypatch.setattr(torch, "ones", fail)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(hardware, "gpu_problem", hardware.gpu_problem.__wrapped__)
    assert hardware.choose_device("auto").type == "cpu" and said in caplog.text
    with pytest.raises(InputError, match=remedy):
        hardware.choose_device("cuda")


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")
def test_a_gpu_that_only_ray_counts_and_a_read_only_home_beside_another_ray(tmp_path):
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("a read-only mount needs root")
    script = "from sos_ray.executor import session\nwith session.connected(): print(); input()"
    other = subprocess.Popen(
        [sys.executable, "-u", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    try:
        other.stdout.readline()
        (home := tmp_path / "home").mkdir()
        short = tempfile.mkdtemp(prefix="ray")  # it holds sockets
        env = {key: value for key, value in os.environ.items() if key != "RAY_ADDRESS"}
        env |= {"HOME": str(home), "RAY_OVERRIDE_RESOURCES": json.dumps({"GPU": 1})}
        env |= {"RAY_TMPDIR": short}  # no cluster that `ray start` began is there
        mount = f'{program("mount")} -t tmpfs -o ro tmpfs "$HOME" && exec "$@"'
        command = ["unshare", "--mount", "sh", "-c", mount, "sh", sys.executable, *TRAIN]
        command += ["--set=iterations=30", "--out", tmp_path / "model"]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0 and json.loads(done.stdout)["trained"], done.stderr[-3000:]
        assert "Going on with the CPU, because PyTorch cannot use the GPU" in done.stderr
        assert "Traceback" not in done.stderr
        command += ["--set=device=cuda", "--set=seed=1"]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 2 and "Or set device=cpu" in done.stderr
    finally:
        other.communicate(b"\n")


@pytest.mark.slow
def test_a_ray_that_was_imported_first_is_kept_on_loopback():
    script = (
        "import ray\nfrom sos_ray.executor import session\n"
        "with session.connected(): print(ray.util.get_node_ip_address())"
    )
    done = subprocess.run([*loopback_only(), sys.executable, "-c", script], capture_output=True)
    assert done.stdout == b"127.0.0.1\n", done.stderr


def stopped(words, begun, number, log):
    """Ctrl-C reaches the whole process group, and SIGTERM just the command."""
    command = [sys.executable, *map(str, words)]
    as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = {"start_new_session": True, "preexec_fn": as_in_a_terminal}
    process = subprocess.Popen(command, cwd=ROOT, stderr=log.open("w"), **options)
    try:
        wait_for(lambda: begun() or process.poll() is not None)
        seen = log.read_text().count("\n")
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        assert process.wait(300) == 128 + number, log.read_text()
    finally:
        kill_tree(process)
    lines = [line for line in log.read_text().splitlines()[seen:] if ": step " not in line]
    assert len(lines) == 1 and lines[0].startswith("sos-ray: stopped")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_label_commits_what_is_done(number, tmp_path):
    pool, run, trace = make_pool(tmp_path / "pool", 200), tmp_path / "run", tmp_path / "trace"
    trace.mkdir()
    options = {"seconds": 0.2, "commit_seconds": 1000, "trace": str(trace)}
    words = ["-m", "benchmarks.standin", pool, run, json.dumps(options)]
    stopped(
        words, lambda: sum(f.stat().st_size for f in trace.iterdir()) > 12, number, tmp_path / "log"
    )
    assert 5 < len(labels_of(run)) < 200 and sos_ray.status(run)["failed"] == 0


@pytest.mark.slow
def test_a_stopped_training_resumes_and_ends_with_the_weights_of_an_unbroken_one(tmp_path):
    # The workers look for a stop every 2 seconds, so the run must last well beyond that.
    words, log = [*TRAIN, "--set=iterations=50", "--out", tmp_path / "model"], tmp_path / "log"
    stopped(words, lambda: ": step 1/" in log.read_text(), signal.SIGINT, log)
    assert [path.name for path in (tmp_path / "model").glob(".attempt*")] == []
    resumed, unbroken = python(*words).summary, python(*words[:-1], tmp_path / "other").summary
    assert 0 == unbroken["resumed_from"] < resumed["resumed_from"] < 50
    weights = [load_file(tmp_path / name / "model.safetensors") for name in ("model", "other")]
    assert all(torch.equal(tensor, weights[1][name]) for name, tensor in weights[0].items())


@pytest.mark.slow
def test_no_thread_of_ray_data_outlives_a_run(tmp_path):
    script = (
        "import atexit, runpy, sys, threading\n"
        "atexit.register(lambda: print('left:', threading.enumerate(), file=sys.stderr))\n"
        "runpy.run_module('benchmarks.standin', run_name='__main__')"
    )
    done = python("-c", script, make_pool(tmp_path / "pool", 2), tmp_path / "run", "{}")
    left = done.stderr.split("left:")[1]
    assert done.summary["labeled"] == 2 and "MainThread" in left
    assert "iter_threaded" not in left and "usage" not in left


def test_actors_share_a_gpu_as_far_as_its_memory_and_cores_go():
    script = (  # in a process of its own, since Ray reads its settings as it is imported
        "from sos_ray.executor.resources import Plan, with_shared_gpus\n"
        "for room, cores in (7.1, 4), (3.9, 4), (7.1, 2), (0.4, 4):\n"
        "    plan = with_shared_gpus(Plan('cuda', 2, cores), room)\n"
        "    print(plan.count, plan.cpus, plan.gpus)"
    )
    lines = python("-c", script).stdout.splitlines()
    assert lines == ["8 1 0.25", "6 1 0.33", "4 1 0.5", "2 4 1.0"]


@pytest.mark.slow
def test_two_actors_work_on_one_gpu(tmp_path):
    """The GPU is a logical one, which the stand-in model never touches."""
    pool, trace = make_pool(tmp_path / "pool", 40), tmp_path / "trace"
    trace.mkdir()
    options = {"device": "cuda", "actors_per_gpu": 2, "seconds": 0.3, "trace": str(trace)}
    options["images_per_task"] = 1
    words = "-m", "benchmarks.standin", pool, tmp_path / "run", json.dumps(options)
    done = python(*words, env=os.environ | {"RAY_OVERRIDE_RESOURCES": json.dumps({"GPU": 1})})
    assert "2 actor(s) on cuda" in done.stderr and done.summary["labeled"] == 40
    assert len(os.listdir(trace)) == 2
