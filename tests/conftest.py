import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# No S3 client in a test may look for credentials or a region anywhere else.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}
os.environ["RAY_ADDRESS"] = "local"
# For the tests that ask the hub through transformers: see `formats/weights.py`.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 86_400:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.browser", "tests.support.servers"]


@pytest.fixture
def released(tmp_path, monkeypatch):
    """The working folder becomes one in which version 0.1.0 has run every command."""
    source = Path(__file__).with_name("released")
    monkeypatch.chdir(shutil.copytree(source, tmp_path / "released", copy_function=shutil.copy))
    return tmp_path / "released"
