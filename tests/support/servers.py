"""A real S3 server and a real Ray cluster, on loopback. Each process is ended by its id."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from pyarrow import fs

from sos_ray.executor.session import private_environment
from tests.support.tools import ROOT, program, save, wait_for

BIN = Path(sys.executable).parent
SECRET = "secret-" + secrets.token_hex(8)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kill_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


class S3:
    def __init__(self, folder):
        self.folder, self.ports = folder, free_ports(8)
        keys = {"accessKey": "tester", "secretKey": SECRET}
        identity = {"name": "tester", "credentials": [keys], "actions": ["Admin"]}
        self.config = save(folder / "s3.json", {"identities": [identity]})
        self.endpoint = f"http://127.0.0.1:{self.ports[0]}"
        self.variables = {
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": self.endpoint,
        }

    def start(self):
        parts = ("s3", "master", "volume", "filer")
        names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        self.process = subprocess.Popen(
            [
                *(program("weed"), "server", f"-dir={self.folder}", "-s3"),
                *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-s3.config={self.config}"),
                *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=100"),
                *("-s3.port.iceberg=0", "-master.raftHashicorp"),
                *(f"-{name}={port}" for name, port in zip(names, self.ports, strict=True)),
            ],
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            stderr=(self.folder / "log").open("a"),
        )
        wait_for(lambda: listens(self.ports[0]) or self.process.poll() is not None)
        assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]

    def make_bucket(self):
        client = fs.S3FileSystem(
            access_key="tester",
            secret_key=SECRET,
            endpoint_override=self.endpoint,
            region="us-east-1",
            allow_bucket_creation=True,
        )
        client.create_dir("bucket")


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """Serves s3://bucket to this process and to those that it starts."""
    server = S3(tmp_path_factory.mktemp("s3"))
    server.start()
    try:
        server.make_bucket()
        with pytest.MonkeyPatch.context() as patch:
            for name, value in server.variables.items():
                patch.setenv(name, value)
            yield server
    finally:
        kill_tree(server.process)


class Cluster:
    """A head without CPUs, and workers of one CPU each."""

    def __init__(self, variables):
        self.port, self.dashboard, self.agent, client = free_ports(4)
        self.folder = tempfile.mkdtemp(prefix="ray")  # short: it holds sockets
        self.env = os.environ | variables
        self.env |= {"RAY_AUTH_TOKEN": secrets.token_hex(16), "RAY_TMPDIR": self.folder}
        self.env |= {"RAY_ADDRESS": f"127.0.0.1:{self.port}", "PYTHONPATH": str(ROOT)}
        self.env |= {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        # The head notices a lost node sooner.
        self.env |= {"RAY_health_check_period_ms": "1000", "RAY_health_check_timeout_ms": "5000"}
        self.workers = []
        self.head = self._node(
            *(BIN / "ray", "start", "--head", "--block", "--num-cpus=0", f"--port={self.port}"),
            *("--node-ip-address=127.0.0.1", "--dashboard-host=127.0.0.1"),
            *(f"--dashboard-port={self.dashboard}", f"--dashboard-agent-listen-port={self.agent}"),
            *(f"--ray-client-server-port={client}", "--min-worker-port=0", "--max-worker-port=0"),
            "--object-store-memory=300000000",
        )

    def _node(self, *command):
        log = Path(tempfile.mkstemp(dir=self.folder)[1])
        env = self.env | {"PYTHONUNBUFFERED": "1"}
        node = subprocess.Popen(command, env=env, stdout=log.open("w"), stderr=subprocess.STDOUT)
        wait_for(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node

    def add_worker(self):
        self.workers.append(self._node(sys.executable, "-m", "tests.support.node"))

    def close(self):
        for node in [*self.workers, self.head]:
            kill_tree(node)
        shutil.rmtree(self.folder, ignore_errors=True)


@pytest.fixture(scope="module")
def cluster(s3):
    with private_environment() as variables, contextlib.closing(Cluster(variables)) as nodes:
        nodes.add_worker()
        nodes.add_worker()
        yield nodes
