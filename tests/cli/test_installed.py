"""The demo from a built wheel, outside the checkout, with no network but loopback."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from sos_ray.config import LabelSettings, TrainSettings
from sos_ray.formats import weights
from tests.support.tools import ROOT, load, program, python

pytestmark = pytest.mark.slow


def test_the_demo_runs_from_a_wheel_and_stays_on_loopback(tmp_path):
    if subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("a network namespace needs root")
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "sos_ray", source / "sos_ray")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    python("-m", "pip", "install", "--no-deps", "--target", site, source)
    for name in ("vit-b", LabelSettings().dinov2, TrainSettings().backbone):
        weights.fetch(name)

    trace = [program("strace"), "-f", "--seccomp-bpf", "-o", "trace"]
    trace += ["-e", "trace=connect,sendto,sendmsg,sendmmsg", "-e", "signal=none", "-s", "0"]
    script = f'{program("ip")} link set lo up && exec "$@"'
    done = subprocess.run(
        [
            "unshare",
            "--net",
            "sh",
            "-c",
            script,
            "sh",
            *trace,
            sys.executable,
            "-m",
            "sos_ray",
            "demo",
        ],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    out = tmp_path / "sos-ray-demo"
    assert str(out / "report/index.html") in done.stdout and list(site.rglob("demo*.pyc"))
    assert len(load(out / "merged.json")["annotations"]) >= 8
    assert len(list(out.glob("overlays/*"))) == 4 and (out / "model/model.safetensors").is_file()
    addresses = re.findall(r'inet_(?:addr|pton)\([^"]*"([^"]+)"', (tmp_path / "trace").read_text())
    assert addresses and set(addresses) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
