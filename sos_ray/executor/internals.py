"""Every use of a private part of Ray, each with its reason.

pyproject.toml holds Ray at 2.61. `tests/executor` checks these on a real Ray.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from sos_ray.patching import replaced, replaced_methods

_READER_SECONDS = 5
_NODE_SECONDS = 2  # after that, Ray goes on waiting in its own way


def on_loopback() -> AbstractContextManager[None]:
    """Within the block, a new Ray neither looks for a public address nor listens on one.

    Ray reads the public switch, `RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER`, once at import, and the caller
    may have imported it already.
    """
    from ray._private import ray_constants

    return replaced(vars(ray_constants), {"ENABLE_RAY_CLUSTER": False})


@contextmanager
def quick_start(meanwhile: Callable[[], object]) -> Iterator[None]:
    """Within the block, a new Ray starts and ends three seconds sooner. `ray.init` has no switches.

    It starts neither an autoscaler nor a dashboard's process, which one machine does not need. It
    calls `meanwhile` as its node comes up, and then looks for that node more than once a second.
    """
    from ray._private.node import Node

    start_node = Node.start_ray_processes

    def start_and_wait(node: Any) -> None:
        start_node(node)
        meanwhile()
        deadline = time.monotonic() + _NODE_SECONDS
        while time.monotonic() < deadline and not node.get_gcs_client().get_all_node_info():
            time.sleep(0.02)

    changes = dict.fromkeys(("start_monitor", "start_api_server"), lambda *_, **__: None)
    with replaced_methods(Node, changes | {"start_ray_processes": start_and_wait}):
        yield


@contextmanager
def iterating(dataset: Any) -> Iterator[Callable[[], None]]:
    """However the block ends, Ray Data's threads for this dataset end with it.

    Ray Data does not wait for them, and one that calls Ray after `ray.shutdown` ends the process.
    Its usage poller never starts: it would query localhost:9090 for as long as the process lives.

    Gives what ends the iteration from another thread. Ray Data has no public way, and waits without
    limit for actors that have no node. A dataset keeps its executor only from the first result on.
    """
    before, create, executors = set(threading.enumerate()), dataset._create_executor, []

    def create_and_keep() -> Any:
        executors.append(create())
        return executors[-1]

    def stop() -> None:
        for executor in executors:
            executor.shutdown(force=True)

    try:
        with (
            replaced(os.environ, {"RAY_DATA_USAGE_DISABLED": "1"}),
            replaced(vars(dataset), {"_create_executor": create_and_keep}),
        ):
            yield stop
    finally:
        stop()
        for thread in set(threading.enumerate()) - before:
            if thread.name == "iter_threaded":
                thread.join(_READER_SECONDS)
