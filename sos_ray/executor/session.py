"""Joining the Ray cluster that we run in, or starting a private one that stays on loopback."""

import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from sos_ray.executor import internals
from sos_ray.patching import replaced

_LOOPBACK_ONLY = {
    # Otherwise Ray finds its own address by routing to a public DNS server, and listens on it.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Even a disabled usage report is sent, so it gets a closed port.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
# Ray Train asks a dashboard about its actors. Unless told where, it searches the machine's
# processes for one, and finds other people's. A private Ray has none.
_NO_DASHBOARD = {"RAY_API_SERVER_ADDRESS": "http://127.0.0.1:9"}
# It also starts a process to watch for spot machines that are taken back.
_NO_SPOT_MACHINES = {"RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0"}
# Lines that recur in a healthy job, and call for nothing: Ray's, and Triton's as an actor ends.
_NOISE = (
    "State API may be temporarily unavailable|has constructor arguments in the object store"
    "|Reporting training result|Setting up process group|world_rank=|training worker group of size"
    r"|nanobind|- leaked (instance|type|function)|- \.\.\. skipped remainder"
)
_PROGRESS = ": (step|resuming|beginning|at this) "  # lines of ours that Ray would take for repeats
_BOOTSTRAP = "ray_bootstrap_config.yaml"
_OWN_TOKEN = secrets.token_hex(32)


@contextmanager
def private_environment() -> Iterator[dict[str, str]]:
    """Variables under which Ray's processes contact nothing outside this machine.

    Ray probes cloud metadata services unless the home folder has a bootstrap file. The private
    home has one, and links to all of the real home: caches, credentials and Ray's token.
    """
    real = Path.home()
    with suppress(OSError):
        (real / ".cache").mkdir(0o700, exist_ok=True)
    token = _token(real)
    with tempfile.TemporaryDirectory(prefix="sos-ray-home-") as home:
        # `.cache` even where it could not be made, or downloads would vanish with this folder.
        for entry in {*real.glob("*"), real / ".cache"}:
            if entry.name != _BOOTSTRAP:
                Path(home, entry.name).symlink_to(entry)
        Path(home, _BOOTSTRAP).write_text("{}")
        yield _LOOPBACK_ONLY | token | {"HOME": home}


def _token(home: Path) -> dict[str, str]:
    """See to it that Ray has a token: the user's own, made now if need be, or one of this process.

    Ray would make one itself, but neither through a link nor in a read-only home.
    """
    if os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH"):
        return {}
    file = home / ".ray" / "auth_token"
    with suppress(OSError):
        file.parent.mkdir(0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as new:  # for this user's eyes alone
            new.write(secrets.token_hex(32))
            new.flush()
            os.link(new.name, file)  # it fails where there is one already
    return {} if os.access(file, os.R_OK) else {"RAY_AUTH_TOKEN": _OWN_TOKEN}


def _started() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def cluster_address() -> str | None:
    """The cluster that `RAY_ADDRESS` names, as in a job, or that this user began here."""
    if address := os.environ.get("RAY_ADDRESS"):
        return None if address == "local" else address
    system = os.environ.get("TMPDIR") if sys.platform == "linux" else None  # as Ray has it
    file = Path(os.environ.get("RAY_TMPDIR") or system or "/tmp", "ray", "ray_current_cluster")
    with suppress(OSError, ValueError):
        if file.stat().st_uid != os.getuid():  # another user's cluster is not ours to fill
            return None
        address = file.read_text().strip()
        host, _, port = address.rpartition(":")
        with socket.socket() as probe:
            probe.settimeout(2)
            probe.bind((host, 0))  # the file outlives its cluster: only this machine is asked
            probe.connect((host, int(port)))
        return address
    return None


_SHARED_CONNECTION: ContextVar[ExitStack | None] = ContextVar("connection", default=None)
"""Within `kept_open`, what ends the connection when that block ends."""


@contextmanager
def kept_open() -> Iterator[None]:
    """Within the block, stages share one connection, which the first to need Ray makes."""
    with ExitStack() as stack:
        stack.callback(
            _SHARED_CONNECTION.reset, _SHARED_CONNECTION.set(_SHARED_CONNECTION.get() or stack)
        )
        yield


@contextmanager
def connected(meanwhile: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Ray, for the length of the block. A connection that the caller made is used and left open.

    Modules that import Ray must be imported inside the block: Ray reads its settings at import.
    While a private Ray starts, there is time for `meanwhile`.
    """
    if _started():
        yield
        return
    address = cluster_address()
    with ExitStack() as stack:
        variables = {} if address else stack.enter_context(private_environment())
        logs = {"RAY_DEDUP_LOGS_SKIP_REGEX": _NOISE, "RAY_DEDUP_LOGS_ALLOW_REGEX": _PROGRESS}
        # A job may ask for more nodes than there can be, which the autoscaler reports without end.
        logs["RAY_SCHEDULER_EVENTS"] = os.environ.get("RAY_SCHEDULER_EVENTS", "0")
        logs["RAY_COLOR_PREFIX"] = str(int(sys.stderr.isatty()))
        with replaced(os.environ, logs | variables | {"HOME": str(Path.home())}):
            import ray
        stack.callback(ray.shutdown)
        on_sigterm = signal.getsignal(signal.SIGTERM)
        if address:
            from sos_ray.executor.visibility import await_neighbours

            # As a job connects, Ray deletes its working folder and unpacks it anew. Leaving this
            # block enters that path again, so that we do not stay in the deleted folder.
            with chdir(os.curdir):
                ray.init(address, logging_level=logging.WARNING)
                await_neighbours()
        else:
            stack.enter_context(internals.on_loopback())
            variables = variables | _NO_DASHBOARD | _NO_SPOT_MACHINES
            with replaced(os.environ, variables), internals.quick_start(meanwhile):
                ray.init("local", include_dashboard=False, logging_level=logging.WARNING)
        if callable(on_sigterm) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray's would end Ray before the last commit
        if shared := _SHARED_CONNECTION.get():
            shared.push(stack.pop_all())
        yield
