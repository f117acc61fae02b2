"""Downloads from a hub of our own on loopback, into a cache that the hub's client lays out."""

import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest
import torch
from huggingface_hub import constants, file_download
from safetensors.torch import save_file

import sos_ray
from sos_ray.errors import InputError
from sos_ray.formats import weights
from sos_ray.store.run import Run
from tests.support.tools import load, make_pool, make_run, save

DATA, REVISION, XET_HASH = b"weights" * 1000, "a" * 40, "b" * 64
DIGEST = hashlib.sha256(DATA).hexdigest()


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.append(self.path)
        self.send_response(self.server.status)
        headers = {"X-Repo-Commit": REVISION, "ETag": DIGEST, "Content-Length": len(DATA)}
        headers |= {"X-Xet-Hash": XET_HASH, "X-Xet-Refresh-Route": "http://127.0.0.1:9/"}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """With the hub's default transfer, Xet, whose last step alone is stood in for."""
    server = HTTPServer(("127.0.0.1", 0), Hub)
    server.asked, server.status = [], 200
    threading.Thread(target=server.serve_forever, daemon=True).start()
    template = (
        f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
    )
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)  # as some mirrors ask
    for name in ("HF_HUB_CACHE", "HF_ASSETS_CACHE", "HF_XET_CACHE"):
        monkeypatch.setattr(constants, name, str(tmp_path / name))
    monkeypatch.setenv("HF_XET_CACHE", "")
    monkeypatch.setattr(
        file_download, "xet_get", lambda incomplete_path, **_: incomplete_path.write_bytes(DATA)
    )
    monkeypatch.setitem(weights.PINS, "maker/model", weights.Pin(REVISION, DIGEST))
    yield server
    server.shutdown()


def test_a_normal_download_is_accepted_and_its_revision_is_pinned(hub):
    path = weights.fetch("maker/model", DIGEST)
    assert path.resolve().name == XET_HASH and path.read_bytes() == DATA
    assert weights.fetch("maker/model") == path
    assert hub.asked == [f"/maker/model/resolve/{REVISION}/model.safetensors"]
    assert weights.identity("maker/unpinned") == DIGEST


def test_a_cached_file_that_has_changed_is_refused(hub):
    file = weights.fetch("maker/model").resolve()
    file.chmod(0o644)
    file.write_bytes(DATA[::-1])
    with pytest.raises(InputError, match="SHA-256 differs"):
        weights.fetch("maker/model")


def test_a_hub_that_fails_is_no_fault_of_the_input(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(OSError, match="could not be downloaded"):
        weights.fetch("maker/model")


@pytest.mark.parametrize(
    ("name", "key", "sam2"),
    [
        ("sam2024/vit_h.pth", "image_encoder", False),
        ("my/own.safetensors", "no_memory_embedding", True),
    ],
)
def test_the_ranker_goes_by_the_weights_and_not_by_their_name(name, key, sam2, tmp_path):
    (file := tmp_path / name).parent.mkdir()
    (torch.save if name.endswith(".pth") else save_file)({key: torch.zeros(1)}, file)
    assert weights.is_sam2(str(file)) == sam2
    run = make_run(tmp_path / "run", make_pool(tmp_path / "pool", 1), {}, preset="ranked", sam=file)
    manifest = load(run / "manifest.json") | {"sam2": None}  # as version 0.1 left it
    save(
        run / "manifest.json", manifest | {"weights": {"sam.weights": weights.identity(str(file))}}
    )
    assert Run(run).manifest.is_sam2() == sam2 and sos_ray.merge(run, tmp_path / "a.json")["ranker"]
    shutil.rmtree(file.parent)
    assert not Run(run).manifest.is_sam2() or sam2
