"""The installed demo, outside the checkout, with no network but loopback."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import sos_ray
from sos_ray.config import LabelSettings
from sos_ray.formats import weights
from tests.support.tools import ROOT, contents, load, loopback_only, program, python

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The package, installed from a git URL. A wheel installs the very same files."""
    base = tmp_path_factory.mktemp("installed")
    source = base / "source"
    shutil.copytree(ROOT / "sos_ray", source / "sos_ray")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Add all"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", base, source)
    origins = {"site": f"git+{source.as_uri()}", "other": next(base.glob("*.whl"))}
    for name, origin in origins.items():
        python("-m", "pip", "install", "--no-deps", "--no-compile", "-t", base / name, origin)
    assert contents(base / "site/sos_ray") == contents(base / "other/sos_ray") != {}
    return base / "site"


def test_the_installed_demo_runs_and_stays_on_loopback(site, tmp_path):
    for name in ("vit-b", LabelSettings().backbones.dinov2):
        weights.fetch(name)

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in python("-c", "import sos_ray; print(sos_ray)", **outside).stdout
    trace = [program("strace"), "-f", "--seccomp-bpf", "-o", "trace"]
    trace += ["-e", "trace=connect,sendto,sendmsg,sendmmsg", "-e", "signal=none", "-s", "0"]
    done = subprocess.run(
        [*loopback_only(), *trace, site / "bin/sos-ray", "demo"],
        **outside,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    out = tmp_path / "sos-ray-demo"
    assert str(out / "report/index.html") in done.stdout
    merged = load(out / "merged.json")
    (coins,) = (each["id"] for each in merged["images"] if each["file_name"] == "coins.png")
    assert 19 <= sum(each["image_id"] == coins for each in merged["annotations"]) <= 30  # of 24
    assert len(list(out.glob("overlays/*"))) == 4 and (out / "model/model.safetensors").is_file()
    assert len(list(out.glob("model/pictures/*"))) == 4
    found = sos_ray.Detector.load(out / "model").table(out / "images/coins.png")
    assert 7 <= (found.scores >= 0.5).sum() <= 30 and 1000 < np.median(found.areas[:10]) < 3500
    addresses = re.findall(r'inet_(?:addr|pton)\([^"]*"([^"]+)"', (tmp_path / "trace").read_text())
    assert addresses and set(addresses) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
