"""One odd file or folder fails alone."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pyarrow import fs

from sos_ray import storage
from sos_ray.config import TrainSettings
from sos_ray.errors import ImageError
from sos_ray.formats import images, pool
from sos_ray.outputs import OutputFile
from sos_ray.stages.training_data import TrainingData
from sos_ray.storage import Location
from tests.support.servers import free_ports, kill_tree, listens
from tests.support.tools import (
    annotation,
    box,
    dataset,
    make_pool,
    program,
    save,
    wait_for,
    without_privileges,
)


def test_loops_and_pipes(tmp_path):
    folder = make_pool(tmp_path / "pool", ["a.png"])
    make_pool(tmp_path / "beside", ["b.png"])
    os.mkfifo(folder / "pipe.jpg")
    for link, target in {"self.jpg": "self.jpg", "loop": "loop", "here": ".", "up": ".."}.items():
        (folder / link).symlink_to(target)
    problems = {entry.name: entry.problem for entry in pool.list_pool(Location.of(folder))}
    assert problems.keys() == {"a.png", "pipe.jpg", "self.jpg"} and problems["a.png"] is None
    assert "pipe" in problems["pipe.jpg"] and "symbolic links" in problems["self.jpg"]


def test_unreadable_folders(tmp_path):
    make_pool(tmp_path, ["a.png", "lost+found/b.png", ".Trash/c.png", "private/d.png"])
    for name in ("lost+found", ".Trash", "private"):
        (tmp_path / name).chmod(0)
    script = (
        "import sys; from sos_ray.formats import pool\n"
        "print({e.name: e.problem for e in pool.list_pool(pool.image_folder(sys.argv[1]))})"
    )
    done = subprocess.run(
        [*without_privileges(), sys.executable, "-c", script, tmp_path], capture_output=True
    )
    assert done.stdout == b"{'a.png': None, 'private/': 'no permission to list this folder'}\n"


def test_a_sliver_fails_alone_in_training(tmp_path):
    make_pool(tmp_path, ["a.png"])
    make_pool(tmp_path, ["0.png"], (30_000, 8))
    objects = [annotation(1, box(1, 1, 9, 9)), annotation(2, box(1, 1, 99, 5, (30_000, 8)), 2)]
    content = dataset(objects, ["a.png", "0.png"])
    content["images"][1] |= {"width": 30_000, "height": 8}
    file = save(tmp_path / "a.json", content)
    summary = TrainingData.read(file, Location.of(tmp_path), TrainSettings()).summary()
    assert summary["images"] == 1 and "30000 x 8" in summary["failures"]["0.png"]


class Refusals(BaseHTTPRequestHandler):
    """Answers as S3's documentation says: for an archived object, only a read fails."""

    body = (
        b"<Error><Code>InvalidObjectState</Code><Message>"
        b"The operation is not valid for the object's storage class</Message></Error>"
    )

    def do_HEAD(self):
        # pyarrow parses the answer in the object's buffer, so the size decides what it makes of it.
        sizes = {"/bucket/archived.jpg": len(self.body), "/bucket/archived-large.jpg": 9000}
        self.send_response(200 if self.path in sizes else 403)
        self.send_header("Content-Length", sizes.get(self.path, 0))
        self.end_headers()

    def do_GET(self):
        self.send_response(403)
        self.send_header("Content-Length", len(self.body))
        self.end_headers()
        self.wfile.write(self.body)

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("name", ["archived", "archived-large", "forbidden"])
def test_an_object_that_s3_refuses_is_a_failed_image(name, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Refusals)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tester")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "tester")
    options = f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{server.server_port}"
    with pytest.raises(ImageError, match="no permission to read it, or it is archived"):
        images.read(Location.of(f"s3://bucket/{name}.jpg?{options}"))
    server.shutdown()


@pytest.mark.slow
def test_azure_blob_storage_without_a_hierarchical_namespace(tmp_path, monkeypatch):
    (port,), key = free_ports(1), "dGVzdGVy"
    options = "--silent --disableTelemetry --skipApiVersionCheck --inMemoryPersistence".split()
    server = subprocess.Popen(
        [program("azurite-blob"), *options, "--blobHost=127.0.0.1", f"--blobPort={port}"],
        env=os.environ | {"AZURITE_ACCOUNTS": f"tester:{key}"},
        cwd=tmp_path,
    )
    try:
        wait_for(lambda: listens(port))
        host = f"127.0.0.1:{port}"
        azure = fs.AzureFileSystem(
            "tester", account_key=key, blob_storage_authority=host, dfs_storage_authority=host,
            blob_storage_scheme="http", dfs_storage_scheme="http",
        )  # fmt: skip
        azure.create_dir("container")
        monkeypatch.setattr(storage, "_filesystem", lambda uri: (azure, "container"))
        for text in (b"first", b"second"):
            OutputFile("abfs://container/out/a.json").write(text)
        folder = Location.of("abfs://container/out")
        assert (folder / "a.json").read() == b"second"
        assert [file.name for file in folder.files(pool.is_visible)] == ["a.json"]
        assert not [file for file in folder.files() if file.name.endswith(".partial")]
    finally:
        kill_tree(server)
