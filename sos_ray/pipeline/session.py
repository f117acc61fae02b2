"""Joining the Ray cluster that we run in, or starting a private one that stays on loopback."""

import logging
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

_LOOPBACK_ONLY = {
    # Otherwise Ray finds its own address by routing to a public DNS server, and listens on it.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Even a disabled usage report is sent, so it gets a closed port.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_BOOTSTRAP = "ray_bootstrap_config.yaml"


@contextmanager
def private_environment() -> Iterator[dict[str, str]]:
    """Variables under which Ray's processes contact nothing outside this machine.

    Ray probes the clouds' metadata services unless the home folder has a bootstrap file. The private
    home has one, and links to all of the real home: caches, credentials and Ray's token.
    """
    real = Path.home()
    for name in (".ray", ".cache"):
        with suppress(OSError):
            (real / name).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="sos-ray-home-") as home:
        for entry in real.glob("*"):
            if entry.name != _BOOTSTRAP:
                Path(home, entry.name).symlink_to(entry)
        Path(home, _BOOTSTRAP).write_text("{}")
        yield _LOOPBACK_ONLY | {"HOME": home}


def _started() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def cluster_address() -> str | None:
    """The cluster that `RAY_ADDRESS` names, as in a submitted job, or that `ray start` began here."""
    if address := os.environ.get("RAY_ADDRESS"):
        return None if address == "local" else address
    folder = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
    with suppress(OSError, ValueError):
        address = Path(folder, "ray", "ray_current_cluster").read_text().strip()
        host, _, port = address.rpartition(":")
        with socket.socket() as probe:
            probe.settimeout(2)
            probe.bind((host, 0))  # the file outlives its cluster: only this machine is asked
            probe.connect((host, int(port)))
        return address
    return None


@contextmanager
def connected() -> Iterator[None]:
    """Ray, for the length of the block. A connection that the caller made is used and left open.

    Modules that import Ray must be imported inside the block: Ray reads its settings at import.
    """
    if _started():
        yield
        return
    address = cluster_address()
    with ExitStack() as stack:
        variables = {} if address else stack.enter_context(private_environment())
        with mock.patch.dict(os.environ, {k: v for k, v in variables.items() if k != "HOME"}):
            import ray
        stack.callback(ray.shutdown)
        if address:
            ray.init(address, logging_level=logging.WARNING)
        else:
            # The constant covers a caller who had imported Ray already.
            constants = ray._private.ray_constants
            stack.enter_context(mock.patch.object(constants, "ENABLE_RAY_CLUSTER", False))
            with mock.patch.dict(os.environ, variables):
                ray.init("local", include_dashboard=False, logging_level=logging.WARNING)
        yield
