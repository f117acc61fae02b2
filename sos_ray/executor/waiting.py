"""Waiting for nodes. A job cannot learn how far its cluster may grow: it asks, and waits."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import ray

from sos_ray.executor import session

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1
_REMIND_SECONDS = 60


def may_grow() -> bool:
    """False for a Ray on just this machine, such as the private one."""
    alone = len(ray.nodes()) == 1 and ray.cluster_resources().get("CPU")
    return session.cluster_address() is not None or not alone


class Patience:
    """Watches for a cluster that has none of `resource`, "GPU" or "CPU", for too long."""

    def __init__(self, resource: str, minutes: float, section: str) -> None:
        self.resource, self.minutes, self.section = resource, minutes, section
        self._lacking_since: float | None = None
        self._reminded_at = float("-inf")

    def has_any(self) -> bool:
        """Says now and then what is awaited. Raises OSError once the time is up."""
        now = time.monotonic()
        if ray.cluster_resources().get(self.resource):
            self._lacking_since, self._reminded_at = None, float("-inf")
            return True
        self._lacking_since = self._lacking_since or now
        left = self.minutes - (now - self._lacking_since) / 60
        if left <= 0:
            other = ", or set device=cpu" if self.resource == "GPU" else ""
            raise OSError(
                f"no node with a {self.resource} joined the cluster in {self.minutes:g} minutes. "
                f"See the autoscaler's log, raise {self.section}.wait_minutes{other}"
            )
        if now - self._reminded_at >= _REMIND_SECONDS:
            self._reminded_at = now
            log.info("Waiting for a node with a %s, for up to %.3g minutes", self.resource, left)
        return False

    def ask_for_one(self) -> None:
        """Return once a node has it. A task that cannot start is what an autoscaler answers."""
        if self.has_any():
            return
        needs = {"num_cpus": int(self.resource == "CPU"), "num_gpus": int(self.resource == "GPU")}
        request = ray.remote(lambda: None).options(**needs).remote()
        try:
            while not self.has_any():
                time.sleep(_LOOK_SECONDS)
        finally:
            ray.cancel(request)

    @contextmanager
    def watching(self, give_up: Callable[[], None]) -> Iterator[None]:
        """For a block that waits on the cluster. `give_up` is to end that wait."""
        if not may_grow():  # nor can it shrink, and looking would take time from the model
            yield
            return
        done, errors = threading.Event(), []

        def watch() -> None:
            try:
                while not done.wait(_LOOK_SECONDS):
                    self.has_any()
            except OSError as error:
                errors.append(error)
                give_up()

        (watcher := threading.Thread(target=watch, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
            if errors:
                raise errors[0] from None
