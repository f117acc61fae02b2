"""How work runs on Ray. No other package imports Ray, and this one only once it has work."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from PIL import Image

from sos_ray.config import PoolSettings
from sos_ray.executor import session
from sos_ray.executor.meter import Meter
from sos_ray.executor.training.job import Job
from sos_ray.formats.images import Again
from sos_ray.formats.pool import Entry
from sos_ray.models.examples import Examples
from sos_ray.storage import Location
from sos_ray.store.rows import Row

GPU_BATCH = 8

Outcome = Row | Callable[[], Row]
"""Further columns for an image's row, or the work that makes them once the model is free."""


class Model(Protocol):
    """What an actor holds."""

    def prepare(self, image: Image.Image, given: Any, again: Again, /) -> Any:
        """The work on one image that may run in threads. See `ImageJob.inputs` for `given`."""

    def process(self, batch: list[Any], /) -> Sequence[Outcome]:
        """The work that needs the model. One batch has it at a time."""


@dataclass(frozen=True)
class ImageJob:
    """A model to run over images."""

    title: str
    build: Callable[[str], Model]  # each actor calls it once, with its device setting
    folder: Location
    entries: list[Entry]
    settings: PoolSettings
    inputs: dict[str, Any] = field(default_factory=dict)  # by image; for any other, its name
    files: tuple[Location, ...] = ()  # what the actors must see, besides the folder
    fetch: Callable[[], None] | None = None  # each actor's downloads, before it takes any work
    gpu_bytes: float | None = None  # that one actor needs, where several may share a GPU


@dataclass
class Results:
    """One row for each image, in no set order. One that failed has an `error`."""

    tasks: Iterator[list[Row]]
    meter: Meter

    def by_task(self) -> Iterator[list[Row]]:
        for rows in self.tasks:
            self.meter.advance(len(rows))
            yield rows

    def __iter__(self) -> Iterator[Row]:
        return (row for rows in self.by_task() for row in rows)


@contextmanager
def mapped(job: ImageJob) -> Iterator[Results]:
    with session.connected(meanwhile=lambda: importlib.import_module("ray.data")):
        from sos_ray.executor.mapping import map_images

        with closing(map_images(job)) as tasks, Meter(job.title, len(job.entries)) as meter:
            yield Results(tasks, meter)


def has_gpus(device: str) -> bool:
    """Whether work with this `device` setting would run on GPUs."""
    if device != "auto":
        return device == "cuda"
    with session.connected():
        from sos_ray.executor import gpus, resources

        return any(node["Resources"].get("GPU") for node in resources.nodes()) and gpus.memory() > 0


def train(job: Job, examples: Examples) -> None:
    """Returns once the model is saved."""
    with session.connected():
        from sos_ray.executor.training.launch import launch

        launch(job, examples)
