"""Ray's real autoscaler, which starts its nodes as processes, in a network of their own."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support.servers import BIN, kill_tree
from tests.support.tools import ROOT, loopback_only, program, save, wait_for

# By its class, since Ray's wheel lacks the defaults that the name `fake_multinode` calls for.
PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
HEAD_ID = "f" * 51 + "00000"  # as that provider has it


class Autoscaler:
    """A head without CPUs, and `least` to `most` workers, each of one CPU and one logical GPU."""

    def __init__(self, variables, least, most):
        self.folder = Path(tempfile.mkdtemp(prefix="ray"))  # short: it holds sockets
        worker = {"CPU": 1, "GPU": 1, "object_store_memory": 100_000_000}
        config = {
            "cluster_name": "test",
            "max_workers": most,
            "idle_timeout_minutes": 5,
            "provider": {"type": "external", "module": PROVIDER, "head_node_id": HEAD_ID}
            | dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "launch_multiple"), True)
            | {"disable_launch_config_check": True},
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
                "gpu": {
                    "resources": worker,
                    "node_config": {},
                    "min_workers": least,
                    "max_workers": most,
                },
            },
            "auth": {},
            "file_mounts": {},
            "cluster_synced_files": [],
        }
        steps = "initialization setup head_setup worker_setup head_start_ray worker_start_ray"
        config |= {f"{step}_commands": [] for step in steps.split()}
        self.env = os.environ | variables
        self.env |= {"RAY_AUTH_TOKEN": secrets.token_hex(16), "RAY_TMPDIR": str(self.folder)}
        self.env |= {"RAY_ADDRESS": "127.0.0.1:6379", "PYTHONPATH": str(ROOT)}
        self.env |= {"PYTHONUNBUFFERED": "1"}
        self.env |= {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        self.env["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = "10"  # for a lost node's worker
        head = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1"}
        head |= {"RAY_CLOUD_INSTANCE_ID": HEAD_ID, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID}
        head |= {"AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_health_check_period_ms": "1000"}
        log = self.folder / "head.log"
        self.head = subprocess.Popen(
            [
                *(*loopback_only(), BIN / "ray", "start", "--head", "--block", "--num-cpus=0"),
                *("--node-ip-address=127.0.0.1", "--object-store-memory=100000000"),
                f"--autoscaling-config={save(self.folder / 'config.yaml', config)}",
            ],
            env=self.env | head,
            stdout=log.open("w"),
            stderr=subprocess.STDOUT,
        )
        wait_for(lambda: "Ray runtime started" in log.read_text() or self.head.poll() is not None)
        assert self.head.poll() is None, log.read_text()

    def submit(self, log, *words):
        """`ray job submit`, whose output goes to the file `log`."""
        inside = [program("nsenter"), f"--net=/proc/{self.head.pid}/ns/net"]
        command = [*inside, BIN / "ray", "job", "submit", "--", "python", *map(str, words)]
        options = {"stdout": log.open("w"), "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, env=self.env, cwd=ROOT, **options)

    def workers(self):
        """Each worker node's main process."""
        found = []
        for process in psutil.Process(self.head.pid).children(recursive=True):
            try:
                if process.name() == "raylet" and process.status() != psutil.STATUS_ZOMBIE:
                    found += [process] * ("GPU,1" in " ".join(process.cmdline()))
            except psutil.NoSuchProcess:
                continue
        return found

    def lose(self, worker):
        """As when a spot machine is taken back."""
        for process in [*worker.children(recursive=True), worker]:
            try:
                process.kill()
            except psutil.NoSuchProcess:
                continue

    @contextmanager
    def paused(self):
        """Within the block no node is started, as when a cloud has none to give."""
        children = psutil.Process(self.head.pid).children()
        (monitor,) = [each for each in children if "/v2/monitor.py" in " ".join(each.cmdline())]
        monitor.suspend()
        try:
            yield
        finally:
            monitor.resume()

    def close(self):
        kill_tree(self.head)
        shutil.rmtree(self.folder, ignore_errors=True)


def summary(log):
    return json.loads(next(line for line in log.read_text().splitlines() if line.startswith('{"')))
