"""Joining the Ray cluster that we run in, or starting a private one that stays on loopback."""

import logging
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from contextvars import ContextVar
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
# Lines of Ray's own that recur in a healthy job, and call for nothing.
_NOISE = (
    "State API may be temporarily unavailable|has constructor arguments in the object store"
    "|Reporting training result|Setting up process group|world_rank=|training worker group of size"
)
_BOOTSTRAP = "ray_bootstrap_config.yaml"


@contextmanager
def private_environment() -> Iterator[dict[str, str]]:
    """Variables under which Ray's processes contact nothing outside this machine.

    Ray probes cloud metadata services unless the home folder has a bootstrap file. The private
    home has one, and links to all of the real home: caches, credentials and Ray's token.
    """
    real = Path.home()
    for name in (".ray", ".cache"):
        with suppress(OSError):
            (real / name).mkdir(0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="sos-ray-home-") as home:
        for entry in real.glob("*"):
            if entry.name != _BOOTSTRAP:
                Path(home, entry.name).symlink_to(entry)
        Path(home, _BOOTSTRAP).write_text("{}")
        yield _LOOPBACK_ONLY | {"HOME": home}


def _started() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def cluster_address() -> str | None:
    """The cluster that `RAY_ADDRESS` names, as in a job, or that `ray start` began here."""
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


_KEEPER: ContextVar[ExitStack | None] = ContextVar("keeper", default=None)


@contextmanager
def kept_open() -> Iterator[None]:
    """Within the block, stages share one connection, which the first to need Ray makes."""
    with ExitStack() as stack:
        stack.callback(_KEEPER.reset, _KEEPER.set(_KEEPER.get() or stack))
        yield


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
        logs = {"RAY_DEDUP_LOGS_SKIP_REGEX": _NOISE, "RAY_DEDUP_LOGS_ALLOW_REGEX": ": step "}
        logs["RAY_COLOR_PREFIX"] = str(int(sys.stderr.isatty()))
        with mock.patch.dict(os.environ, logs | variables | {"HOME": str(Path.home())}):
            import ray
        stack.callback(ray.shutdown)
        if address:
            from sos_ray.pipeline.resources import await_neighbours

            with chdir(os.curdir):  # it ends by entering the folder that has the old one's name
                ray.init(address, logging_level=logging.WARNING)
                await_neighbours()
        else:
            # The constant covers a caller who had imported Ray already.
            constants = ray._private.ray_constants
            stack.enter_context(mock.patch.object(constants, "ENABLE_RAY_CLUSTER", False))
            # Ray makes a missing token in the home folder, and will not do so through a link.
            ray._private.worker.ensure_token_if_auth_enabled(create_token_if_missing=True)
            with mock.patch.dict(os.environ, variables):
                ray.init("local", include_dashboard=False, logging_level=logging.WARNING)
        if keeper := _KEEPER.get():
            keeper.push(stack.pop_all())
        yield
